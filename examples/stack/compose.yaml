# `docker compose up --detach`, then point jobs at http://localhost:4317.
# Nothing here asks for a login, so every port is published on localhost alone.
name: stepscope

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.152.0
    command: [--config=/etc/collector.yaml]
    volumes:
      - ./collector.yaml:/etc/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger, prometheus]

  jaeger: # keeps traces in memory
    image: jaegertracing/jaeger:2.11.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: prom/prometheus:v3.7.3
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.2.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a viewer cannot follow an exemplar into Explore
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/stepscope.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/stepscope.yaml:ro
      - ./grafana/fleet.json:/etc/grafana/dashboards/fleet.json:ro
      - ./grafana/training.json:/etc/grafana/dashboards/training.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [jaeger, prometheus]

volumes:
  prometheus:
