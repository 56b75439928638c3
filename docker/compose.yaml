# A demo: one broker with no security, a bucket for the history, two workers and a generated stream.
#   docker compose --file docker/compose.yaml up --build
# The workers' pages are then at http://127.0.0.1:6066 and :6067, Kafka at 127.0.0.1:9092, and the bucket at :8333.
name: streamfold

x-streamfold: &streamfold
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    STREAMFOLD_BROKER: kafka:19092
    STREAMFOLD_TOPIC: machines
    STREAMFOLD_NAME: demo
    STREAMFOLD_GRID_COLUMNS: x,y
    STREAMFOLD_KEEP: machine
    STREAMFOLD_TIME_COLUMN: time
    STREAMFOLD_WINDOW: "40000"
    STREAMFOLD_SLIDE: "5000"
    STREAMFOLD_RETENTION: 1GB
    STREAMFOLD_ARCHIVE_URL: s3://archives/demo
    AWS_ENDPOINT_URL: http://bucket:8333
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: demo
    AWS_SECRET_ACCESS_KEY: demo-secret
    # All of the container's own addresses. The host publishes the port on loopback only.
    STREAMFOLD_WEB_BIND: 0.0.0.0
    STREAMFOLD_WEB_PORT: "6066"

x-worker: &worker
  <<: *streamfold
  command: [worker]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}
    bucket: {condition: service_started}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:6066/live', timeout=4)"]
    interval: 10s
    timeout: 5s
    start_period: 90s

services:
  kafka:
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "1"
      KAFKA_LOG_SEGMENT_BYTES: "134217728"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 15s
      start_period: 60s

  bucket:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -s3.config=/s3.json, -master.telemetry=false, -master.volumeSizeLimitMB=1024]
    configs: [{source: s3, target: /s3.json}]
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["bucket:/data"]

  topics:
    <<: *streamfold
    command: [topics, --partitions, "4"]
    depends_on:
      kafka: {condition: service_healthy}

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:6066:6066"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:6067:6066"]
    volumes: ["worker-2:/data"]

  producer:
    <<: *streamfold
    entrypoint: [python, /opt/streamfold/produce.py]
    depends_on:
      topics: {condition: service_completed_successfully}

configs:
  s3:
    # The first upload makes the bucket.
    content: |
      {"identities": [{"name": "demo", "credentials": [{"accessKey": "demo", "secretKey": "demo-secret"}],
                       "actions": ["Admin", "Read", "Write", "List"]}]}

volumes:
  bucket:
  kafka:
  worker-1:
  worker-2:
