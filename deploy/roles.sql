-- For psql, as a superuser, with OWNER_PASSWORD and SERVICE_PASSWORD in the environment.
\getenv owner_password OWNER_PASSWORD
\getenv service_password SERVICE_PASSWORD
CREATE ROLE medledger_owner LOGIN PASSWORD :'owner_password';
CREATE ROLE medledger LOGIN PASSWORD :'service_password';
CREATE DATABASE medledger OWNER medledger_owner;
