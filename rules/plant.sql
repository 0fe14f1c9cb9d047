-- A small plant. Readings are routed to a memory topic for each line, joined with the table of
-- devices, and raised as alerts. The rules are in plant.json.

-- Stands in for real sensors. Drop the "simulate" rule once you have some.
CREATE STREAM simulated () WITH (
    TYPE = "simulator",
    EXTRA = "{\"interval\": \"1s\", \"loop\": true, \"data\": [{\"device\": \"pump-1\", \"line\": \"line1\", \"temperature\": 61.5}, {\"device\": \"oven-1\", \"line\": \"line2\", \"temperature\": 243}, {\"device\": \"pump-2\", \"line\": \"line1\", \"temperature\": 83.25}, {\"device\": \"oven-1\", \"line\": \"line2\", \"temperature\": 218}]}"
);

-- What devices publish over MQTT.
CREATE STREAM sensors () WITH (DATASOURCE = "sensors/#");

-- Every line's readings, through one wildcard.
CREATE STREAM readings () WITH (TYPE = "memory", DATASOURCE = "plant/+/readings");

CREATE TABLE devices (device string, location string, maxTemperature float)
WITH (TYPE = "memory", DATASOURCE = "plant/devices", KEY = "device");

INSERT INTO devices (device, location, maxTemperature) VALUES
    ('pump-1', 'Hall A', 75),
    ('pump-2', 'Hall A', 75),
    ('oven-1', 'Hall B', 230);
