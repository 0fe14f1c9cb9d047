-- Where each device is.
CREATE TABLE devices (device string, room string) WITH (TYPE = "memory", KEY = "device");
INSERT INTO devices VALUES
    ('office-climate', 'office'), ('office-window', 'office'), ('office-heater', 'office'), ('cellar-climate', 'cellar');

-- Zigbee2MQTT and Tasmota name the device in the topic. ChirpStack, a LoRaWAN server, names it in the payload.
CREATE STREAM zigbee () WITH (DATASOURCE = "zigbee2mqtt/+device");
CREATE STREAM tasmota () WITH (DATASOURCE = "tele/+device/SENSOR");
CREATE STREAM lorawan () WITH (DATASOURCE = "application/+/device/+/event/up");

-- A frame on port 2 starts with three words: 14 bits of millivolts, hundredths of a degree, and tenths of a percent.
CREATE VIEW lorawan_readings AS
WITH frames AS (SELECT deviceInfo.deviceName AS device, decode(data, 'base64') AS frame FROM lorawan WHERE fPort = 2)
SELECT
    device,
    -- The sensor sends its greatest number when the probe is loose.
    nullif(unpack(frame, 2, 'i16be'), 0x7FFF) / 100 AS temperature,
    unpack(frame, 4, 'u16be') / 10 AS humidity,
    -- The cell is empty at 2.5 V and full at 3 V.
    least(100, greatest(0, ((unpack(frame, 0, 'u16be') & 0x3FFF) - 2500) / 5)) AS battery
FROM frames;

-- Every kind of device in one shape. What a device does not measure is left out of its rows.
CREATE VIEW readings AS
SELECT device, temperature, humidity, battery, NOT contact AS window_open, NULL AS heater_watts FROM zigbee
UNION ALL
SELECT device, NULL, NULL, NULL, NULL, ENERGY.Power FROM tasmota
UNION ALL
SELECT device, temperature, humidity, battery, NULL, NULL FROM lorawan_readings;

CREATE VIEW room_readings AS
SELECT d.room, r.* FROM readings r JOIN devices d ON r.device = d.device;

-- One row for each room, which several devices fill between them.
CREATE MUTABLE STREAM rooms (room string, temperature float, humidity float, window_open bool, heater_watts float)
PRIMARY KEY room;

-- A window that is opened and shut all day causes one notice in half an hour.
CREATE VIEW wasted_heat AS
SELECT room, heater_watts FROM rooms
ALERT BY room WHEN window_open AND heater_watts > 100 FOR 5 MINUTES
EMIT BY room ON CHANGE OF alert_state() AT MOST EVERY 30 MINUTES;

CREATE VIEW low_batteries AS
SELECT device, room, battery FROM room_readings WHERE battery < 20
EMIT BY device AT MOST EVERY 24 HOURS;

CREATE VIEW hourly AS
SELECT
    count(DISTINCT device) AS devices,
    arg_min(room, temperature) AS coldest_room,
    count(*) FILTER (WHERE window_open) AS openings
FROM room_readings
GROUP BY TUMBLINGWINDOW(hh, 1)
HAVING count(*) > 0;
