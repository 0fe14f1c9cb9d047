CREATE STREAM readings (device string, ts bigint, watts bigint) WITH (
  TYPE="nats", DATASOURCE="fleet/{partition}/+", PARTITION_KEY="device", TIMESTAMP="ts",
  EXTRA='{"server": "${NATS_SERVERS:-nats://127.0.0.1:4222}", "stream": "READINGS"}'
);

CREATE TABLE devices (device string, site string, rated bigint) WITH (
  TYPE="nats", DATASOURCE="devices", KEY="device",
  EXTRA='{"server": "${NATS_SERVERS:-nats://127.0.0.1:4222}", "replicas": 3}'
);
