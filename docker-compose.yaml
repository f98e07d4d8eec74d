# nightbench on Celery, with one GPU worker. It needs five passwords in .env: see docs/airflow.md.
name: nightbench

x-nightbench: &nightbench
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 30s

x-worker-environment: &worker-environment
  NIGHTBENCH_SUITE: /suite/${SUITE_FILE:-nightbench.toml}
  NIGHTBENCH_API_URL: http://airflow:8080
  NIGHTBENCH_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-store: &store
  NIGHTBENCH_DATABASE_URL: postgresql://pipeline:${PIPELINE_PASSWORD:?set it in .env}@postgres:5432/nightbench

x-suite: &suite ${SUITE_FOLDER:-./examples/workload}:/suite:ro

# The host's own lease folder, so that jobs in and outside of containers never share a card.
x-leases: &leases ${NIGHTBENCH_LEASES:-/tmp/nightbench-leases}:/tmp/nightbench-leases

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      PIPELINE_PASSWORD: ${PIPELINE_PASSWORD:?set it in .env}
      READER_PASSWORD: ${READER_PASSWORD:?set it in .env}
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    shm_size: 1gb # parallel queries outgrow Docker's 64 MB
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [store]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, which the image opens only once it has made the databases.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    networks: [tasks]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s
      retries: 20

  airflow:
    <<: *nightbench
    command: [nightbench, up, --foreground, --no-control]
    environment:
      <<: [*worker-environment, *store]
      NIGHTBENCH_HOST: 0.0.0.0 # of the container
      NIGHTBENCH_PORT: 8080
      NIGHTBENCH_AIRFLOW_DATABASE_URL: postgresql://pipeline:${PIPELINE_PASSWORD:?set it in .env}@postgres:5432/airflow
    volumes: [*suite, "airflow:/data", "logs:/data/airflow/logs"]
    networks: [store, tasks]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import httpx, os
          url = f"http://127.0.0.1:{os.environ['NIGHTBENCH_PORT']}/api/v2/monitor/health"
          health = httpx.get(url, trust_env=False).json()
          assert all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))
      start_period: 5m

  control:
    <<: *nightbench
    command: [nightbench, worker, --control]
    environment:
      <<: [*worker-environment, *store]
      WORKER: control
    volumes: [*suite, "control:/data", "logs:/data/airflow/logs", "artifacts:/artifacts"]
    networks: [store, tasks]
    depends_on:
      airflow: { condition: service_healthy }
    healthcheck: &worker-health
      test:
        - CMD-SHELL
        - CELERY_BROKER_URL="$$NIGHTBENCH_BROKER_URL" celery inspect ping --timeout 10 --destination "$$WORKER@$$(hostname)"
      interval: 5m # it shares the host with the benchmarks
      start_period: 2m

  # Docker makes a missing lease folder as root, also after a reboot, and the worker could not write to it.
  # This opens such a new, empty folder to every user, as nightbench does when it makes the folder itself.
  leases:
    <<: *nightbench
    user: root
    command: [sh, -c, "find /tmp/nightbench-leases -maxdepth 0 -empty -exec chmod 1777 {} + && exec sleep infinity"]
    volumes: [*leases]
    network_mode: none
    healthcheck:
      test: [CMD-SHELL, "find /tmp/nightbench-leases -maxdepth 0 -perm -o=w | grep ."]
      interval: 5m
      start_period: 1m

  # No database password, and no route to Postgres.
  gpu:
    <<: *nightbench
    command: [nightbench, worker, --executor, "${EXECUTOR:-local}"]
    environment:
      <<: *worker-environment
      WORKER: ${EXECUTOR:-local}
    volumes: [*suite, "gpu:/data", "logs:/data/airflow/logs", "artifacts:/artifacts", "cache:/cache", *leases]
    networks: [tasks]
    pid: host # NVML gives the host's process ids, which tell a neighbour on the card from our own launches
    init: false # the host's init reaps the orphans
    hostname: gpu # results record it, and Docker's own choice would look like a new machine after each rebuild
    shm_size: 16gb # for NCCL and data loaders
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    depends_on:
      airflow: { condition: service_healthy }
      leases: { condition: service_healthy }
    healthcheck: *worker-health

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      NIGHTBENCH_DATABASE_HOST: postgres:5432
      NIGHTBENCH_DATABASE_NAME: nightbench
      NIGHTBENCH_DATABASE_SSLMODE: disable
      NIGHTBENCH_READER_PASSWORD: ${READER_PASSWORD:?set it in .env}
    volumes:
      - grafana:/var/lib/grafana
      - ./sql/dashboards:/var/lib/grafana/dashboards:ro
      - ./sql/dashboards/provisioning:/etc/grafana/provisioning:ro
    networks: [store]
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      airflow: { condition: service_healthy } # it makes the views
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

configs:
  databases:
    content: |
      \getenv pipeline PIPELINE_PASSWORD
      \getenv reader READER_PASSWORD
      CREATE ROLE pipeline LOGIN PASSWORD :'pipeline';
      CREATE ROLE nightbench_reader LOGIN PASSWORD :'reader';
      ALTER ROLE nightbench_reader SET search_path = nightbench;
      GRANT nightbench_reader TO pipeline;
      CREATE DATABASE nightbench OWNER pipeline;
      CREATE DATABASE airflow OWNER pipeline;
      REVOKE CONNECT ON DATABASE airflow FROM PUBLIC;

networks: { store: {}, tasks: {} }

volumes: { postgres: {}, redis: {}, airflow: {}, control: {}, gpu: {}, logs: {}, artifacts: {}, cache: {}, grafana: {} }
