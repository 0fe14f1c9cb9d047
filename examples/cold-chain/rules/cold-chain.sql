-- What should be out there, and how warm each may get. Fill it with: brooklet import assets assets.csv
CREATE TABLE assets (device string, name string, site string, max_temp float, in_service boolean DEFAULT true)
WITH (TYPE = "memory", KEY = "device");

-- What the devices publish over MQTT.
CREATE STREAM readings (device string, temp float) WITH (DATASOURCE = "fridges/+/temp");
CREATE STREAM doors (device string, door string) WITH (DATASOURCE = "fridges/+/door");

-- What one rule hands to another.
CREATE STREAM alarms () WITH (TYPE = "memory", DATASOURCE = "alarms");
CREATE STREAM door_events () WITH (TYPE = "memory", DATASOURCE = "door_events");
