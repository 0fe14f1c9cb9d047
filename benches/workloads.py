"""The standard workloads. Each checks its output, and gives the server's CPU time and memory."""

import functools
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import mqtt
from harness import Json, Server, compact, file_action, readings, until

EVENTS = 500_000
BURST = 500
ENRICH = (
    "SELECT r.deviceId, d.location, d.model, temperature, seq FROM {} r "
    "JOIN devices d ON r.deviceId = d.deviceId WHERE temperature > 30"
)


@dataclass
class Cost:
    cpu_us: float = 0
    """The server's CPU time for each event."""
    seconds: float = 0
    bytes_each: dict[str, float] = field(default_factory=dict)


@contextmanager
def measured(server: Server, events: int) -> Iterator[Cost]:
    cost, cpu, started = Cost(), server.cpu_seconds(), time.perf_counter()
    yield cost
    cost.cpu_us, cost.seconds = (server.cpu_seconds() - cpu) * 1e6 / events, time.perf_counter() - started


@functools.lru_cache(maxsize=2)
def sample(devices: int, events: int = EVENTS) -> list[Json]:
    return list(readings(events, devices))


def check(got: object, want: object) -> None:
    if got != want:
        sys.exit("wrong output")


def to_topic(sink: str, topic: str, **props: object) -> Json:
    return {sink: {"topic": topic, "sendSingle": True} | props}


def write_stream(server: Server, name: str, rows: Iterable[Json], options: str = "") -> None:
    path = server.home / f"{name}.lines"
    with path.open("w") as lines:
        lines.writelines(compact(row) + "\n" for row in rows)
    server.file_stream(name, path, options)


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def wait_for_output(server: Server, rule: str, sink: str, rows: int) -> None:
    figure = f"sink_{sink}_0_0_records_out_total"
    until(lambda: int(server.status(rule)[figure]) >= rows, f"{rows} rows from {rule}", every=0.02)


def import_rules(server: Server, rules: dict[str, Json]) -> None:
    reply = server.call("POST /ruleset/import", {"content": json.dumps({"rules": rules})})
    check(reply, f"imported 0 streams, 0 tables and {len(rules)} rules")


def device(number: int) -> Json:
    return {"deviceId": f"d{number:06}", "location": f"plant{number % 50}", "model": f"TX-{number % 7}00"}


def enriched(rows: list[Json]) -> list[Json]:
    hot = (row for row in rows if row["temperature"] > 30)
    return [device(int(row["deviceId"][1:])) | {"temperature": row["temperature"], "seq": row["seq"]} for row in hot]


def load_devices(server: Server, devices: int) -> float:
    """Returns the memory that a row takes."""
    before = server.rss_bytes()
    server.sql('CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="deviceId")')
    write_stream(server, "feed", map(device, range(devices)))
    server.rule("load", "SELECT * FROM feed", to_topic("memory", "devices"))
    wait_for_output(server, "load", "memory", devices)
    time.sleep(1.5)  # until the rows are on disk
    return (server.rss_bytes() - before) / devices


def filtered(server: Server, reshape: Callable[[Json], Json] = dict, temperature: str = "temperature") -> Cost:
    """File, filter, file. `reshape` turns the standard rows into others."""
    rows, out = sample(100_000), server.home / "out.lines"
    want = [{key: row[key] for key in ("deviceId", "temperature", "seq")} for row in rows if row["temperature"] > 30]
    write_stream(server, "readings", map(reshape, rows))
    with measured(server, len(rows)) as cost:
        sql = f"SELECT deviceId, {temperature} AS temperature, seq FROM readings WHERE {temperature} > 30"
        server.rule("filter", sql, file_action(out))
        wait_for_output(server, "filter", "file", len(want))
    check(read_lines(out), want)
    return cost


def widened(row: Json) -> Json:
    """Forty columns."""
    return row | {f"register{number}": row["seq"] % 997 + number / 4 for number in range(34)}


def nested(row: Json) -> Json:
    values = {"temperature": row["temperature"], "humidity": row["humidity"]}
    return {"deviceId": row["deviceId"], "seq": row["seq"], "values": values, "tags": ["line", row["status"]]}


def mixed(row: Json) -> Json:
    """Twenty-four shapes in turn."""
    return {f"extra{row['seq'] * 7 % 24}": 1} | row


def window(server: Server, groups: int = 1_000, view: str | None = None) -> Cost:
    """File, ten-second windows in event time, file."""
    rows, out = sample(groups), server.home / "out.lines"
    want = Counter((row["ts"] // 10_000 * 10_000, row["deviceId"]) for row in rows)
    write_stream(server, "readings", [*rows, rows[-1] | {"ts": rows[-1]["ts"] + 15_000}], ', TIMESTAMP="ts"')
    aggregates = "max(temperature) AS high, avg(temperature) AS mean, count(*) AS n, window_start() AS w"
    source = "decoded" if view else "readings"
    if view:
        server.sql(view)
    with measured(server, len(rows)) as cost:
        sql = f"SELECT deviceId, {aggregates} FROM {source} GROUP BY deviceId, TUMBLINGWINDOW(ss, 10)"
        server.rule("window", sql, file_action(out), isEventTime=True)
        wait_for_output(server, "window", "file", len(want))
    check({(row["w"], row["deviceId"]): row["n"] for row in read_lines(out)}, want)
    return cost


SERIES = "increase(seq) AS made, time_weighted_avg(temperature) AS mean, duration(temperature > 30) AS hot"


def series(server: Server, groups: int = 1_000) -> Cost:
    """As `window`, with three aggregates that span windows. It should cost at most 1.5 times as much."""
    rows, out = sample(groups), server.home / "out.lines"
    want: Counter[tuple[int, str]] = Counter()
    latest: dict[str, int] = {}
    for row in rows:
        name = row["deviceId"]
        want[row["ts"] // 10_000 * 10_000, name] += row["seq"] - latest.get(name, row["seq"])
        latest[name] = row["seq"]
    write_stream(server, "readings", [*rows, rows[-1] | {"ts": rows[-1]["ts"] + 15_000}], ', TIMESTAMP="ts"')
    with measured(server, len(rows)) as cost:
        sql = f"SELECT deviceId, {SERIES}, window_start() AS w FROM readings GROUP BY deviceId, TUMBLINGWINDOW(ss, 10)"
        server.rule("series", sql, file_action(out), isEventTime=True)
        wait_for_output(server, "series", "file", len(want))
    check(Counter({(row["w"], row["deviceId"]): row["made"] for row in read_lines(out)}), want)
    return cost


DECODED = "CREATE VIEW decoded AS SELECT deviceId, temperature, humidity * 10 AS permille, seq FROM readings"


def filter_over_view(server: Server) -> Cost:
    """As `filtered`, through a view that has a column to spare. It should cost no more."""
    rows, out = sample(100_000), server.home / "out.lines"
    want = [{key: row[key] for key in ("deviceId", "temperature", "seq")} for row in rows if row["temperature"] > 30]
    write_stream(server, "readings", rows)
    server.sql(DECODED)
    with measured(server, len(rows)) as cost:
        sql = "SELECT deviceId, temperature, seq FROM decoded WHERE temperature > 30"
        server.rule("filter", sql, file_action(out))
        wait_for_output(server, "filter", "file", len(want))
    check(read_lines(out), want)
    return cost


def window_over_view(server: Server) -> Cost:
    """As `window`, with event time passing through a view. It should cost no more."""
    return window(server, view=DECODED)


def pipeline(server: Server, devices: int = 100_000, qos: int | None = None) -> Cost:
    """Three rules: file, wildcard memory topic, join with a table, memory topic, file."""
    rows, out = sample(devices), server.home / "out.lines"
    want, row_bytes = enriched(rows), load_devices(server, devices)
    write_stream(server, "readings", rows)
    server.sql('CREATE STREAM raw () WITH (TYPE="memory", DATASOURCE="plant/+/raw"); CREATE STREAM hot ()')
    server.rule("last", "SELECT * FROM hot", file_action(out), qos=qos)
    server.rule("enrich", ENRICH.format("raw"), to_topic("memory", "hot"), qos=qos)
    with measured(server, len(rows)) as cost:
        server.rule("first", "SELECT * FROM readings", to_topic("memory", "plant/line1/raw"), qos=qos)
        wait_for_output(server, "last", "file", len(want))
        if qos != 0:
            server.call("POST /rules/last/stop")  # which takes the last checkpoint
    check(read_lines(out), want)
    cost.bytes_each["table row"] = row_bytes
    return cost


def set_up_gateway(server: Server, port: int, qos: int | None = None) -> None:
    broker = f"tcp://127.0.0.1:{port}"
    server.call("PUT /metadata/sources/mqtt/confKeys/default", {"server": broker, "qos": 0})
    load_devices(server, 100_000)
    server.sql('CREATE STREAM readings () WITH (DATASOURCE="in/#")')
    server.rule("enrich", ENRICH.format("readings"), to_topic("mqtt", "out", server=broker), qos=qos)


def pump(
    server: Server, port: int, packets: list[bytes], answers: list[bool], clients: int = 1
) -> tuple[Cost, list[Json]]:
    """Publishes in bursts, each once the one before is answered. `answers` says which packets cause one."""
    with mqtt.collected(port, "out") as received:
        publishers = [server.enter_context(mqtt.connect(port)) for _ in range(clients)]
        with measured(server, len(packets)) as cost:
            due = 0
            for burst, start in enumerate(range(0, len(packets), BURST)):
                publishers[burst * 7 % clients].sendall(b"".join(packets[start : start + BURST]))
                due += sum(answers[start : start + BURST])
                until(lambda due=due: len(received) >= due, "a burst to be answered", 60, 0.0005)  # type: ignore[misc]
    return cost, [json.loads(payload) for payload in received]


def gateway(
    server: Server,
    port: int | None = None,
    topics: int = 1,
    clients: int = 1,
    events: int = EVENTS,
    qos: int | None = None,
) -> Cost:
    """MQTT in, join with 100,000 devices, MQTT out. `port` is that of an outside broker."""
    rows, port = sample(100_000, events), port or server.mqtt_port
    set_up_gateway(server, port, qos)
    packets = [mqtt.publish(f"in/{row['seq'] % topics}", compact(row)) for row in rows]
    before = server.rss_bytes()
    cost, got = pump(server, port, packets, [row["temperature"] > 30 for row in rows], clients)
    check(got, enriched(rows))
    cost.bytes_each = {
        "topic": (server.rss_bytes() - before) / topics,
        "client": (server.rss_bytes() - before) / clients,
    }
    return cost


def gateway_through_mosquitto(server: Server) -> Cost:
    with mqtt.mosquitto() as port:
        return gateway(server, port)


def pickers(count: int) -> dict[str, Json]:
    """Rules that each pass one device's rows from `readings` on to `picked`."""
    sql = 'SELECT seq FROM readings WHERE deviceId = "d{:06}"'
    return {f"pick{n}": {"sql": sql.format(n), "actions": [to_topic("memory", "picked")]} for n in range(count)}


def set_up_picking(server: Server) -> None:
    server.sql('CREATE STREAM readings () WITH (DATASOURCE="in/#"); CREATE STREAM picked ()')
    server.rule("last", "SELECT * FROM picked", to_topic("mqtt", "out"))


def many_rules(server: Server, rules: int = 1_000) -> Cost:
    """Rules on one MQTT stream, each picking one device."""
    rows = sample(rules, 100_000)
    set_up_picking(server)
    before = server.rss_bytes()
    for name, rule in pickers(rules).items():
        server.call(f"PUT /rules/{name}", rule)
    rule_bytes = (server.rss_bytes() - before) / rules
    cost, got = pump(server, server.mqtt_port, [mqtt.publish("in/0", compact(row)) for row in rows], [True] * len(rows))
    check(sorted(row["seq"] for row in got), list(range(len(rows))))
    cost.bytes_each["rule"] = rule_bytes
    return cost


def best(binary: Path, workload: Callable[[Server], Cost], runs: int = 3) -> Cost:
    """The cheapest of some runs, each on a new server."""
    costs = []
    for _ in range(runs):
        with Server(binary) as server:
            costs.append(workload(server))
    return min(costs, key=lambda cost: cost.cpu_us)
