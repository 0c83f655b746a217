# Three replicas and one PostgreSQL on one machine, at https://HOST:8441 to 8443. It has no standby.
# Put cert.pem and key.pem in deploy/tls/, readable by user 10001, and the three passwords, in
# letters and digits, in deploy/.env.
name: medledger

x-ledger: &ledger
  image: medledger
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  volumes: ["ledger:/data", "scratch:/tmp", "./tls:/tls:ro"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      OWNER_PASSWORD: ${OWNER_PASSWORD:?}
      SERVICE_PASSWORD: ${SERVICE_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1]
      interval: 2s
      retries: 30

  # The only service that ever sees the owner's password.
  setup:
    <<: *ledger
    build: {context: .., dockerfile: deploy/Dockerfile}
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      MEDLEDGER_DATABASE: postgresql://medledger:${SERVICE_PASSWORD}@postgres/medledger
      MEDLEDGER_OWNER: postgresql://medledger_owner:${OWNER_PASSWORD}@postgres/medledger
    entrypoint: [sh, -ec]
    command:
      - test -f "$$MEDLEDGER_DATA/medledger.toml" || medledger init; medledger migrate

  one: &replica
    <<: *ledger
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}
    ports: ["8441:8000"]
    stop_grace_period: 60s
    environment:
      MEDLEDGER_SERVER__TLS_CERT: /tls/cert.pem
      MEDLEDGER_SERVER__TLS_KEY: /tls/key.pem
      MEDLEDGER_SERVER__DRAIN: 3s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("https://127.0.0.1:8000/readyz", verify=False).raise_for_status()
  two: {<<: *replica, ports: ["8442:8000"]}
  three: {<<: *replica, ports: ["8443:8000"]}

volumes:
  ledger:
  scratch:
  postgres:
