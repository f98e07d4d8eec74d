# The store, as the read-only role. `nightbench database reader` gives that role its password.
apiVersion: 1
datasources:
  - name: nightbench
    uid: nightbench
    type: grafana-postgresql-datasource
    url: $NIGHTBENCH_DATABASE_HOST
    user: nightbench_reader
    isDefault: true
    jsonData:
      database: $NIGHTBENCH_DATABASE_NAME
      sslmode: $NIGHTBENCH_DATABASE_SSLMODE
    secureJsonData:
      password: $NIGHTBENCH_READER_PASSWORD
