# From the top of the repository: docker build -f deploy/Dockerfile -t medledger .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/medledger uv sync --locked --no-dev --no-editable --extra postgres

FROM python:3.11-slim-bookworm
COPY --from=build /opt/medledger /opt/medledger
RUN useradd --uid 10001 medledger && install -d -m 700 -o medledger /data
USER medledger
ENV PATH=/opt/medledger/bin:$PATH MEDLEDGER_DATA=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["medledger"]
# It refuses to start until it has a certificate or a proxy: see docs/operations.md.
CMD ["serve", "--host", "0.0.0.0"]
