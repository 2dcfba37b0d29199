# Three nodes with no ZooKeeper to run: docker compose -f packaging/compose.yaml up
# Clients on this machine use localhost:9092, other containers node-1:19092. A read-only console is on localhost:9180.
name: zooka

x-node: &node
  build:
    context: ..
    dockerfile: packaging/Dockerfile
  restart: unless-stopped

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@node-1:19093,2@node-2:19093,3@node-3:19093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:19093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 2
  KAFKA_CONSOLE_LISTENER: 0.0.0.0:9180

services:
  node-1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://node-1:19092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9180:9180"]
    volumes: ["node-1:/var/lib/zooka"]

  node-2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9093,INSIDE://node-2:19092
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9181:9180"]
    volumes: ["node-2:/var/lib/zooka"]

  node-3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9094,INSIDE://node-3:19092
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9182:9180"]
    volumes: ["node-3:/var/lib/zooka"]

volumes:
  node-1:
  node-2:
  node-3:
