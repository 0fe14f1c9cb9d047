-- The PLCs publish each tag as a bare value on a topic of its own, such as 4711 on plant/a/filler/parts.
CREATE STREAM tags () WITH (DATASOURCE = "plant/+line/+machine/+tag", FORMAT = "auto");

-- The seconds that each machine needs for a part at best. Fill it with: brooklet import machines machines.csv
CREATE TABLE machines (machine string, ideal_seconds float) WITH (TYPE = "memory", KEY = "machine");

-- The counters have 16 bits. A state is run, stop, or planned for a break that does not count against the machine.
CREATE VIEW shift_totals AS
SELECT line, machine, format_time(window_start(), 'yyyy-MM-dd HH:mm') AS shift,
       increase(value, 65536) FILTER (WHERE tag = 'parts') AS made,
       increase(value, 65536) FILTER (WHERE tag = 'rejects') AS rejected,
       duration(value = 'run') FILTER (WHERE tag = 'state') / 1000 AS run_seconds,
       duration(value != 'planned') FILTER (WHERE tag = 'state') / 1000 AS planned_seconds
FROM tags
GROUP BY line, machine, CALENDARWINDOW('06:00', '14:00', '22:00');

-- A ratio is left out where it would divide by zero, or the machine is not in the table.
CREATE VIEW shift_oee AS
SELECT line, s.machine, shift, made, made - coalesce(rejected, 0) AS good,
       round(run_seconds / nullif(planned_seconds, 0), 3) AS availability,
       round(made * m.ideal_seconds / nullif(run_seconds, 0), 3) AS performance,
       round(good / nullif(made, 0), 3) AS quality,
       round(good * m.ideal_seconds / nullif(planned_seconds, 0), 3) AS oee
FROM shift_totals s LEFT JOIN machines m ON s.machine = m.machine;

-- An amount applies only to numbers, so every change of state is sent.
CREATE VIEW changes AS
SELECT line, machine, tag, value FROM tags
WHERE tag IN ('state', 'temperature')
EMIT BY line, machine, tag ON CHANGE OF value > 0.5 AT LEAST EVERY 15 MINUTES AT MOST EVERY 5 SECONDS;
