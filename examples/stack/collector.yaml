receivers:
  otlp:
    protocols: # all of the container's interfaces; compose.yaml publishes them on localhost
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  batch:

exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true
  otlp_http/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp
  debug/logs: # the stack has no store for logs; see them with `docker compose logs collector`
    verbosity: normal

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_grpc/jaeger]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/prometheus]
    logs: # a distro may send the job's, and would be refused without this
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug/logs]
