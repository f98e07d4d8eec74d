# Loads the JSON files of sql/dashboards, mounted at this path.
apiVersion: 1
providers:
  - name: nightbench
    folder: nightbench
    options:
      path: /var/lib/grafana/dashboards
