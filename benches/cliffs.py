"""CPU time of ordinary rules, as multiples of a filter's. It fails if one costs more than three filters.

usage: cliffs.py BINARY [RULE...]

Each rule reads the same file of readings of about 190 bytes from 2,000 devices, and its output is checked.
"""

import csv
import json
import math
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from harness import START_MS, Json, Server, file_action, until
from workloads import Cost, measured, read_lines, to_topic, write_stream

EVENTS = 500_000
DEVICES = 2_000
RUNS = 3
MAX_FILTERS = 3
# The time of one last row, which closes every window. It is left out of the results that are compared.
END_MS = START_MS + 10**7


def readings(count: int) -> list[Json]:
    """One reading a millisecond."""
    chance = random.Random(1)
    rows = []
    for seq in range(count):
        device = chance.randrange(DEVICES)
        rows.append(
            {
                "deviceId": f"d{device:06}",
                "ts": START_MS + seq,
                "temperature": round(chance.uniform(20, 40), 2),
                "humidity": round(chance.uniform(30, 70), 1),
                "status": "fault" if chance.random() < 0.1 else "ok",
                "seq": seq,
                "path": f"plant{device % 50}/line{device % 7}",
                "radio": {"rssi": -chance.randrange(40, 100), "battery": chance.randrange(100)},
                "firmware": "2.4.1",
            }
        )
    return rows


def pick(row: Json, *columns: str) -> Json:
    return {column: row[column] for column in columns}


def hot(rows: list[Json]) -> Iterator[Json]:
    return (pick(row, "deviceId", "temperature", "seq") for row in rows if row["temperature"] > 30)


def each(result: Callable[[Json], Json]) -> Callable[[list[Json]], Iterable[Json]]:
    return lambda rows: map(result, rows)


def with_earlier(rows: list[Json]) -> Iterator[tuple[Json, list[Json]]]:
    """Each row, with the earlier rows of its device."""
    earlier: dict[str, list[Json]] = defaultdict(list)
    for row in rows:
        yield row, earlier[row["deviceId"]]
        earlier[row["deviceId"]].append(row)


def summary(rows: Iterable[Json]) -> Json:
    group = list(rows)
    return {"deviceId": group[0]["deviceId"], "mean": math.fsum(row["temperature"] for row in group) / len(group)}


def sliding(rows: list[Json]) -> Iterator[Json]:
    windows: dict[str, deque[Json]] = defaultdict(deque)
    for row in rows:
        window = windows[row["deviceId"]]
        window.append(row)
        while window[0]["ts"] < row["ts"] - 10_000:
            window.popleft()
        yield summary(window)


def hopping(rows: list[Json]) -> Iterator[Json]:
    groups: dict[tuple[int, str], list[Json]] = defaultdict(list)
    for row in rows:
        for hop in range(3):
            groups[row["ts"] // 10_000 + hop, row["deviceId"]].append(row)
    return map(summary, groups.values())


def counted(rows: list[Json]) -> Iterator[Json]:
    return (summary([*earlier[-9:], row]) for row, earlier in with_earlier(rows) if len(earlier) % 10 == 9)


def sessions(rows: list[Json]) -> Iterator[Json]:
    open_sessions: dict[str, list[Json]] = defaultdict(list)
    for row in rows:
        session = open_sessions[row["deviceId"]]
        if session and row["ts"] - session[-1]["ts"] > 4_000:
            yield summary(session)
            session.clear()
        session.append(row)
    yield from map(summary, open_sessions.values())


def lagged(rows: list[Json]) -> Iterator[Json]:
    for row, earlier in with_earlier(rows):
        yield pick(row, "deviceId") | {"rise": row["temperature"] - (earlier[-1] if earlier else row)["temperature"]}


def changes(rows: list[Json]) -> Iterator[Json]:
    for row, earlier in with_earlier(rows):
        if not earlier or earlier[-1]["status"] != row["status"]:
            yield pick(row, "deviceId", "status")


def alerts(rows: list[Json]) -> Iterator[Json]:
    warm_rows: dict[str, int] = defaultdict(int)
    for row in rows:
        before = warm_rows[row["deviceId"]]
        warm_rows[row["deviceId"]] = before + 1 if row["temperature"] > 30 else 0
        if row["temperature"] > 30 and before == 2:
            yield {"alert": "raised"} | pick(row, "deviceId", "seq")
        elif row["temperature"] <= 30 and before > 2:
            yield {"alert": "cleared"} | pick(row, "deviceId", "seq")


def time_parts(row: Json) -> Json:
    time = datetime.fromtimestamp(row["ts"] // 1000, UTC)
    return {"time": time.strftime("%Y-%m-%d %H:%M:%S"), "h": time.hour}


def as_templated(row: Json) -> Json:
    return {"id": row["deviceId"], "t": row["temperature"]}


def level(row: Json) -> str:
    return "hot" if row["temperature"] > 35 else "warm" if row["temperature"] > 25 else "cold"


def read_batches(path: Path) -> list[Json]:
    messages = (json.loads(line) for line in path.read_bytes().splitlines())
    return [row for message in messages for row in (message if isinstance(message, list) else [message])]


def read_csv(path: Path) -> list[Json]:
    with path.open(newline="") as lines:
        records = csv.DictReader(lines)
        return [row | {"temperature": float(row["temperature"]), "seq": int(row["seq"])} for row in records]


@dataclass
class Rule:
    sql: str
    expected: Callable[[list[Json]], Iterable[Json]]
    sink: Json = field(default_factory=dict)
    """Properties of the file sink."""
    read: Callable[[Path], list[Json]] = read_lines
    is_event_time: bool = False
    relay: Json | None = None
    """Properties of a memory sink through which the results reach the file."""


FILTER = "SELECT deviceId, temperature, seq FROM readings WHERE temperature > 30"
MEAN = "SELECT deviceId, avg(temperature) AS mean FROM readings GROUP BY"
BY_DEVICE = "OVER (PARTITION BY deviceId)"
TEMPLATE = '{"id":"{{.deviceId}}","t":{{.temperature}}}'
RULES = {
    "filter": Rule(FILTER, hot),
    "template": Rule(
        "SELECT deviceId, temperature FROM readings",
        each(as_templated),
        sink={"dataTemplate": TEMPLATE},
    ),
    "template-functions": Rule(
        "SELECT * FROM readings",
        each(lambda row: {"id": row["deviceId"].upper(), "t": round(row["temperature"], 1), "radio": row["radio"]}),
        sink={
            "dataTemplate": '{"id":"{{upper .deviceId}}","t":{{printf "%.1f" .temperature}},"radio":{{json .radio}}}'
        },
    ),
    "template-range": Rule(
        "SELECT deviceId, temperature FROM readings",
        each(as_templated),
        sink={"sendSingle": False, "dataTemplate": "{{range .}}" + TEMPLATE + "{{end}}"},
    ),
    "template-to-topic": Rule(
        "SELECT deviceId, temperature FROM readings",
        each(as_templated),
        relay={"topic": "out", "dataTemplate": TEMPLATE},
    ),
    "topic": Rule(FILTER, hot, relay={"topic": "hot/{{.deviceId}}"}),
    "batches": Rule(FILTER, hot, {"sendSingle": False, "batchSize": 100, "lingerInterval": 100}, read_batches),
    "csv": Rule(FILTER, hot, {"fileType": "csv", "format": "delimited", "hasHeader": True}, read_csv),
    "sliding": Rule(f"{MEAN} SLIDINGWINDOW(ss, 10) {BY_DEVICE}", sliding, is_event_time=True),
    "sliding-by-arrival": Rule(
        f"SELECT deviceId, max(seq) AS latest FROM readings GROUP BY SLIDINGWINDOW(ms, 20) {BY_DEVICE}",
        each(lambda row: {"deviceId": row["deviceId"], "latest": row["seq"]}),
    ),
    "hopping": Rule(f"{MEAN} deviceId, HOPPINGWINDOW(ss, 30, 10)", hopping, is_event_time=True),
    "count": Rule(f"{MEAN} COUNTWINDOW(10) {BY_DEVICE}", counted),
    "session": Rule(f"{MEAN} SESSIONWINDOW(ss, 3600, 4) {BY_DEVICE}", sessions, is_event_time=True),
    "lag": Rule(
        f"SELECT deviceId, temperature - lag(temperature, 1, temperature) {BY_DEVICE} AS rise FROM readings", lagged
    ),
    "changes": Rule(f"SELECT deviceId, status FROM readings WHERE had_changed(true, status) {BY_DEVICE}", changes),
    "alert": Rule("SELECT deviceId, seq FROM readings ALERT BY deviceId WHEN temperature > 30 FOR 3 ROWS", alerts),
    "strings": Rule(
        "SELECT concat(upper(status), '-', deviceId) AS tag, split_value(path, '/', 1) AS line FROM readings",
        each(lambda row: {"tag": f"{row['status'].upper()}-{row['deviceId']}", "line": row["path"].split("/")[1]}),
    ),
    "regexp": Rule(
        "SELECT seq FROM readings WHERE regexp_matches(path, 'line[0-3]$') AND deviceId LIKE 'd00%'",
        lambda rows: (pick(row, "seq") for row in rows if row["path"][-1] in "0123"),
    ),
    "times": Rule(
        "SELECT format_time(ts, 'yyyy-MM-dd HH:mm:ss') AS time, hour(ts) AS h FROM readings", each(time_parts)
    ),
    "json-path": Rule(
        "SELECT deviceId, json_path_query_first(radio, '$.rssi') AS rssi FROM readings",
        each(lambda row: pick(row, "deviceId") | pick(row["radio"], "rssi")),
    ),
    "case": Rule(
        "SELECT CASE WHEN temperature > 35 THEN 'hot' WHEN temperature > 25 THEN 'warm' ELSE 'cold' END AS level, "
        "round(humidity / 7, 2) AS share, cast(seq, 'string') AS id FROM readings",
        each(lambda row: {"level": level(row), "share": round(row["humidity"] / 7, 2), "id": str(row["seq"])}),
    ),
    "everything": Rule("SELECT * FROM readings", list),
}


def is_same(got: Json, want: Json) -> bool:
    def is_close(a: object, b: object) -> bool:
        return math.isclose(a, b, abs_tol=1e-9) if isinstance(a, int | float) and isinstance(b, float) else a == b

    return got.keys() == want.keys() and all(is_close(got[column], want[column]) for column in want)


def check(got: list[Json], want: list[Json], is_ordered: bool) -> None:
    if not is_ordered:
        got.sort(key=lambda row: tuple(row.values()))
        want.sort(key=lambda row: tuple(row.values()))
    if len(got) != len(want) or not all(map(is_same, got, want)):
        sys.exit("wrong output")


def run(server: Server, rule: Rule, rows: list[Json], want: list[Json]) -> Cost:
    out = server.home / "out.lines"
    action = file_action(out)
    action["file"] |= rule.sink
    if rule.is_event_time:
        write_stream(server, "readings", [*rows, rows[-1] | {"deviceId": "end", "ts": END_MS}], ', TIMESTAMP="ts"')
    else:
        write_stream(server, "readings", rows)
    if rule.relay:
        server.sql('CREATE STREAM relayed () WITH (TYPE="memory", DATASOURCE="#")')
        server.rule("last", "SELECT * FROM relayed", action)

    def results() -> int:
        return int(server.status("last")["sink_file_0_0_records_in_total"])

    with measured(server, len(rows)) as cost:
        if rule.relay:
            server.rule("first", rule.sql, to_topic("memory", **rule.relay))
        else:
            server.rule("last", rule.sql, action, isEventTime=rule.is_event_time)
        until(lambda: results() >= len(want), f"{len(want)} rows")
    server.call("DELETE /rules/last")
    got = [row for row in rule.read(out) if row.get("deviceId") != "end"]
    check(got, want, is_ordered=not rule.is_event_time)
    return cost


def best_cost(binary: Path, rule: Rule, rows: list[Json]) -> float:
    want = list(rule.expected(rows))
    costs = []
    for _ in range(RUNS):
        with Server(binary, {"TZ": "UTC"}) as server:
            costs.append(run(server, rule, rows, want).cpu_us)
    return min(costs)


def main(binary: Path, names: list[str]) -> int:
    rows = readings(EVENTS)
    filter_us = best_cost(binary, RULES["filter"], rows)
    print(f"filter: {filter_us:.2f} µs", flush=True)
    cliffs = []
    for name in names or [name for name in RULES if name != "filter"]:
        cost = best_cost(binary, RULES[name], rows)
        print(f"{name}: {cost:.2f} µs, {cost / filter_us:.1f} filters", flush=True)
        if cost > MAX_FILTERS * filter_us:
            cliffs.append(name)
    if cliffs:
        print(f"more than {MAX_FILTERS} filters: {', '.join(cliffs)}")
    return 1 if cliffs else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
