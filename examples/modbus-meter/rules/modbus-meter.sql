CREATE STREAM meter () WITH (
  TYPE="modbus",
  DATASOURCE="${METER:-tcp://127.0.0.1:5020}",
  EXTRA='{"unit": 1, "interval": "250ms", "points": "meter.csv"}'
);
