"""History: what a reading takes on disk, what recording costs, and how fast it is scanned, searched and backtested.

`history.py BINARY [READINGS]`. It fails where a figure passes its bound. The bounds on disk writes are those of
`flash`, which runs with history on.
"""

import itertools
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mqtt
from harness import START_MS, Json, Server, compact, readings, until
from workloads import check

READINGS = 10_000_000
DEVICES = 10_000
HOUR_MS = 3_600_000
WEEK_HOURS = 7 * 24
MIB = 1 << 20
STREAM = 'CREATE STREAM readings () WITH (DATASOURCE="plant/#")'
# The rule's threshold, and the one that the backtest tries.
THRESHOLD = 39.9
NEW_THRESHOLD = 39.8

missed: list[str] = []


def report(name: str, figure: float, unit: str, is_within: bool = True) -> None:
    print(f"{name}: {figure:.2f} {unit}", flush=True)
    if not is_within:
        missed.append(name)


def rule_sql(threshold: float) -> str:
    return f"SELECT deviceId, temperature FROM readings WHERE temperature > {threshold}"


def week_of_readings(count: int) -> Iterator[Json]:
    """Readings whose `ts` are spread evenly over a week."""
    for row in readings(count, DEVICES):
        yield row | {"ts": START_MS + row["seq"] * WEEK_HOURS * HOUR_MS // count}


def extent(server: Server) -> Json:
    return dict(server.call("GET /history")["streams"][0])


def load(server: Server, count: int) -> dict[float, int]:
    """Publishes each reading on its device's topic. Returns how many are above each threshold."""
    server.sql(STREAM)
    server.rule("hot", rule_sql(THRESHOLD), {"nop": {}})
    above = {THRESHOLD: 0, NEW_THRESHOLD: 0}
    rows = week_of_readings(count)
    with mqtt.connect(server.mqtt_port) as client:
        while chunk := list(itertools.islice(rows, 2_000)):
            client.sendall(b"".join(mqtt.publish(f"plant/{row['deviceId']}", compact(row)) for row in chunk))
            for threshold in above:
                above[threshold] += sum(row["temperature"] > threshold for row in chunk)
        figure = "source_readings_0_records_in_total"
        until(lambda: int(server.status("hot")[figure]) == count, "every reading")
    return above


def best_of(runs: int, work: Callable[[], Any]) -> tuple[float, Any]:
    """The fewest seconds that `work` took, and its answer."""
    timed = []
    for _ in range(runs):
        start = time.perf_counter()
        answer = work()
        timed.append((time.perf_counter() - start, answer))
    return min(timed, key=lambda run: run[0])


def size(server: Server, count: int) -> None:
    check(extent(server)["rows"], count)
    in_files = sum(path.stat().st_size for path in (server.data / "store/history").rglob("*.seg"))
    # The newest rows are in the database, and only the server knows their size.
    each = max(in_files, server.call("GET /history")["bytes"]) / count
    payloads = [len(compact(row)) for row in itertools.islice(week_of_readings(count), 1_000)]
    report(f"a reading of {sum(payloads) / len(payloads):.0f} bytes, with its topic", each, "bytes", each <= 20)


def scan(server: Server, count: int, hot: int) -> None:
    query = f"SELECT count(*) AS n, avg(humidity) AS h FROM table(readings) WHERE temperature > {THRESHOLD}"
    seconds, answer = best_of(3, lambda: server.sql(query))
    check(answer["rows"][0]["n"], hot)
    rate = count / seconds / 1e6
    report("a scan", rate, "million rows a second", rate >= 2)


def one_hour(server: Server, count: int) -> None:
    hour = WEEK_HOURS // 2
    query = "SELECT count(*) AS n FROM table(readings)"
    condition = f"ts >= {START_MS + hour * HOUR_MS} AND ts < {START_MS + (hour + 1) * HOUR_MS}"
    seconds, answer = best_of(3, lambda: server.sql(f"{query} WHERE {condition}"))
    check(answer["rows"][0]["n"], math.ceil((hour + 1) * count / WEEK_HOURS) - math.ceil(hour * count / WEEK_HOURS))
    report("an hour out of a week, by the readings' own times", seconds * 1e3, "ms", seconds < 0.1)

    # The week has arrived within minutes, so the same share of those stands for the hour.
    recorded = extent(server)
    span = recorded["last"] - recorded["first"]
    since = recorded["first"] + span // 2
    request = {"sql": query, "since": since, "until": since + span // WEEK_HOURS + 1}
    seconds, answer = best_of(3, lambda: server.call("POST /sql", request))
    found = sum(row["n"] for row in answer["rows"])
    report(f"the same share by arrival time ({found} rows)", seconds * 1e3, "ms", seconds < 0.1)


def peak_bytes(server: Server) -> int:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM:"))


def backtest(binary: Path, server: Server, count: int, above: dict[float, int]) -> None:
    edited = server.home / "hot.json"
    edited.write_text(compact({"id": "hot", "sql": rule_sql(NEW_THRESHOLD), "actions": [{"nop": {}}]}))
    address = f"http://127.0.0.1:{server.http_port}"
    command = [str(binary), "backtest", str(edited), "--since", "7d", "--json", "--url", address]
    seconds, output = best_of(1, lambda: subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    counts = json.loads(output)["rules"]["hot"]
    check([counts["before"], counts["after"]], [above[THRESHOLD], above[NEW_THRESHOLD]])
    report(f"a backtest of {count} readings", seconds, "s", seconds < 30 * count / READINGS)
    peak = peak_bytes(server) / MIB
    report("the server's peak memory in it", peak, "MiB", peak <= 100)


def restart(server: Server) -> None:
    server.process.terminate()
    server.process.wait()
    server.start()


def recording_cost(binary: Path, count: int) -> None:
    costs = {}
    for enabled in ["true", "false"]:
        with Server(binary, {"BROOKLET_HISTORY__ENABLED": enabled}) as server:
            load(server, count)
            costs[enabled] = server.cpu_seconds() * 1e6 / count
    report("CPU for a message with history", costs["true"], "µs")
    report("CPU for a message without", costs["false"], "µs")


def main(binary: Path, count: int) -> None:
    recording_cost(binary, count // 10)
    with Server(binary) as server:
        above = load(server, count)
        # A fresh process has only the disk to go by, and a peak of memory that is the backtest's own.
        restart(server)
        size(server, count)
        backtest(binary, server, count, above)
        scan(server, count, above[THRESHOLD])
        one_hour(server, count)
    if missed:
        sys.exit(f"past their bounds: {'; '.join(missed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else READINGS)
