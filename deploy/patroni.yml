# One of a pair of PostgreSQL servers. Change the name and the addresses on each, and give the
# passwords in PATRONI_SUPERUSER_PASSWORD and PATRONI_REPLICATION_PASSWORD.
scope: medledger
name: db1
restapi: {listen: "10.0.0.11:8008", connect_address: "10.0.0.11:8008"}
etcd3: {hosts: "10.0.0.11:2379,10.0.0.12:2379,10.0.0.13:2379"}

bootstrap:
  dcs:
    # The shortest lease that Patroni takes. A failover lasts about this long.
    ttl: 20
    loop_wait: 2
    retry_timeout: 8
    # Commits wait for the standby, and only a standby that had them all is promoted.
    synchronous_mode: true
    # true refuses writes while there is no standby, and so after a failover until it is back.
    synchronous_mode_strict: false
    postgresql:
      use_pg_rewind: true
      parameters:
        max_connections: 200
        # Or a long read on the standby is cancelled.
        hot_standby_feedback: "on"
      pg_hba:
        - host all all 10.0.0.0/24 scram-sha-256
        - host replication replicator 10.0.0.0/24 scram-sha-256
  initdb: [{encoding: UTF8}, data-checksums]

postgresql:
  listen: "10.0.0.11:5432"
  connect_address: "10.0.0.11:5432"
  data_dir: /var/lib/postgresql/medledger
  bin_dir: /usr/lib/postgresql/15/bin
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
