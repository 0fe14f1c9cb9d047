-- Each meter publishes its register and its own time, as {"ts": "2030-01-31T21:50:00+01:00", "kwh": 1000}.
-- One that has been offline may upload its backlog.
CREATE STREAM readings () WITH (DATASOURCE = "meters/+meter", TIMESTAMP = "ts", WATERMARK_KEY = "meter");

-- The price of a kWh in each hour of the day. Fill it with: brooklet import tariffs tariffs.csv
CREATE TABLE tariffs (hour bigint, tariff string, price float) WITH (TYPE = "memory", KEY = "hour");

-- Readings seldom fall on a quarter-hour, so what lies between two is shared out by time.
CREATE VIEW used AS
SELECT meter, window_start() AS since, increase(kwh) AS energy
FROM readings
GROUP BY meter, TUMBLINGWINDOW(mi, 15) FILL LINEAR;

CREATE VIEW priced AS
SELECT meter, since, format_time(since, 'yyyy-MM-dd HH:mm') AS quarter, t.tariff,
       round(energy, 6) AS kwh, round(energy * t.price, 6) AS cost
FROM used LEFT JOIN tariffs t ON hour(since) = t.hour;

-- The priced quarter-hours, as the first rule hands them to the others.
CREATE STREAM quarters () WITH (TYPE = "memory", DATASOURCE = "quarters", TIMESTAMP = "since", WATERMARK_KEY = "meter");

CREATE VIEW daily AS
SELECT meter, format_time(window_start(), 'yyyy-MM-dd') AS day,
       round(sum(quarters.kwh), 3) AS kwh, round(sum(quarters.cost), 2) AS cost, round(max(quarters.kwh) * 4, 3) AS peak_kw
FROM quarters
GROUP BY meter, CALENDARWINDOW('day');

CREATE VIEW monthly AS
SELECT meter, format_time(window_start(), 'yyyy-MM') AS month, tariff,
       round(sum(quarters.kwh), 3) AS kwh, round(sum(quarters.cost), 2) AS cost
FROM quarters
GROUP BY meter, tariff, CALENDARWINDOW('month');
