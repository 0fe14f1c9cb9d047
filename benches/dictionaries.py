#!/usr/bin/env python3
"""Measures joins with dictionaries over a PostgreSQL of its own, and exits 1 where a target is missed.

usage: dictionaries.py BINARY [direct|warm|hybrid ...]
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import Json, Server, compact, free_port, readings, until

DEVICES = 100_000
RUNS = 3
NOBODY = 65534
JOIN = "SELECT seq, d.site, d.threshold FROM {0} JOIN {1} d ON deviceId = d.id"


class Postgres(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.port = free_port()
        self.login = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "bench"]
        # It refuses to run as root.
        owner: dict[str, Any] = {"cwd": self.home, "user": NOBODY} if os.geteuid() == 0 else {}
        if owner:
            shutil.chown(self.home, NOBODY)
        data = ["-D", str(self.home / "data")]
        options = ["-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self.program("initdb"), *data, *options], stdout=subprocess.DEVNULL, check=True, **owner)
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self.process = subprocess.Popen([self.program("postgres"), *data, *options], stderr=subprocess.DEVNULL, **owner)
        self.callback(self.process.wait)
        self.callback(self.process.send_signal, signal.SIGQUIT)
        is_ready = [self.program("pg_isready"), "-q", *self.login]
        until(lambda: subprocess.run(is_ready, check=False).returncode == 0, "PostgreSQL to start", seconds=60)

    @staticmethod
    def program(name: str) -> str:
        return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))

    def create_devices(self, table: str, rows: int, digits: int) -> None:
        script = f"""CREATE UNLOGGED TABLE IF NOT EXISTS {table} AS
            SELECT 'd' || lpad(n::text, {digits}, '0') id, 'site ' || n % 500 site, n % 40 + 0.5::float8 threshold
            FROM generate_series(0, {rows - 1}) n;
            CREATE UNIQUE INDEX IF NOT EXISTS {table}_id ON {table} (id); VACUUM ANALYZE {table}"""
        command = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", *self.login, "postgres"]
        subprocess.run(command, input=script.encode(), capture_output=True, check=True)

    def cpu_seconds(self) -> float:
        """Of its processes, living and ended."""
        total = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            try:
                fields = path.read_text().rsplit(")", 1)[1].split()
            except OSError:
                continue
            if self.process.pid in (int(path.parent.name), int(fields[1])):
                total += sum(map(int, fields[11:15]))
        return total / os.sysconf("SC_CLK_TCK")

    def dictionary(self, name: str, table: str, rest: str) -> str:
        source = f"POSTGRESQL(HOST '127.0.0.1' PORT {self.port} USER 'bench' DB 'postgres' TABLE '{table}')"
        columns = "(id string, site string, threshold float64)"
        return f"CREATE DICTIONARY {name} {columns} PRIMARY KEY id SOURCE({source}) {rest}"


@dataclass
class Cost:
    """Microseconds an event."""

    wall: float
    brooklet: float
    postgres: float

    @property
    def cpu(self) -> float:
        return self.brooklet + self.postgres

    def __str__(self) -> str:
        cpu = f"CPU {self.brooklet:.2f} µs in Brooklet and {self.postgres:.2f} µs in PostgreSQL"
        return f"{1e6 / self.wall:,.0f} events a second; {cpu}"


@dataclass
class Bench:
    binary: Path
    postgres: Postgres
    folder: Path
    missed: list[str] = field(default_factory=list)

    def stream(self, server: Server, name: str, rows: Iterable[Json]) -> None:
        with (self.folder / name).open("w") as lines:
            lines.writelines(compact(row) + "\n" for row in rows)
        server.file_stream(name, self.folder / name)

    def run(self, server: Server, sql: str, events: int) -> Cost:
        """Every event must come out, and so must have found its row."""
        before = (time.monotonic(), server.cpu_seconds(), self.postgres.cpu_seconds())
        server.rule("join", sql, {"nop": {}})
        until(lambda: server.status("join")["status"] != "running", "the rule to end", seconds=3600, every=0.05)
        after = (time.monotonic(), server.cpu_seconds(), self.postgres.cpu_seconds())
        status = server.status("join")
        if status["sink_nop_0_0_records_in_total"] != events:
            sys.exit(f"not every event was joined: {status}")
        server.call("DELETE /rules/join")
        return Cost(*((late - early) * 1e6 / events for early, late in zip(before, after, strict=True)))

    def require(self, what: str, value: float, least: float = 0, most: float = float("inf")) -> None:
        bound = f"at least {least}" if least else f"at most {most}"
        print(f"  {what}: {value:.1f} ({bound})", flush=True)
        if not least <= value <= most:
            self.missed.append(what)


def direct(bench: Bench) -> None:
    """No cache. The baseline is the same join, held to one key a query."""
    bench.postgres.create_devices("devices", DEVICES, 6)
    costs = []
    with Server(bench.binary) as server:
        for name, events, keys in (("single", 30_000, 1), ("batched", 1_000_000, 1024)):
            server.sql(bench.postgres.dictionary(name, "devices", f"LAYOUT(DIRECT()) SETTINGS keys_per_query = {keys}"))
            bench.stream(server, f"for_{name}", readings(events, DEVICES))
            runs = [bench.run(server, JOIN.format(f"for_{name}", name), events) for _ in range(RUNS)]
            costs.append(min(runs, key=lambda cost: cost.wall))
            print(f"direct, {name}: {costs[-1]}", flush=True)
    bench.require("rate, as a multiple of one query a row", costs[0].wall / costs[1].wall, least=20)
    print(f"  CPU saved, as a multiple: {costs[0].cpu / costs[1].cpu:.1f}")


def warm(bench: Bench) -> None:
    """A join's cost is that of its rule, less that of a rule like it without the join."""
    events = 2_000_000
    bench.postgres.create_devices("devices", DEVICES, 6)
    with Server(bench.binary) as server:
        bench.stream(server, "events", readings(events, DEVICES))
        layout = f"LAYOUT(CACHE(SIZE_IN_CELLS {DEVICES})) LIFETIME(3600)"
        server.sql(bench.postgres.dictionary("cached", "devices", layout))
        server.sql('CREATE TABLE kept (id string, site string, threshold float) WITH (TYPE="memory", KEY="id")')
        for start in range(0, DEVICES, 5000):
            rows = (f"('d{n:06}', 'site {n % 500}', {n % 40}.5)" for n in range(start, start + 5000))
            server.sql(f"INSERT INTO kept VALUES {', '.join(rows)}")
        bench.run(server, JOIN.format("events", "cached"), events)
        queries = server.sql("SHOW DICTIONARIES")["rows"][0]["queries"]
        rules = ["SELECT seq, status, humidity FROM events", *(JOIN.format("events", it) for it in ("kept", "cached"))]
        rounds = [[bench.run(server, sql, events).brooklet for sql in rules] for _ in range(2 * RUNS)]
        if server.sql("SHOW DICTIONARIES")["rows"][0]["queries"] != queries:
            sys.exit("the cache was not warm")
    plain, table, cache = (min(costs) for costs in zip(*rounds, strict=True))
    print(f"CPU an event: {plain:.2f} µs with no join, {table:.2f} µs with a memory table, {cache:.2f} µs with a cache")
    bench.require("cost of the cache's join, as a multiple of the table's", (cache - plain) / (table - plain), most=2)


def hybrid(bench: Bench) -> None:
    """Every key is fetched once, and then asked for again in another order."""
    rows = 5_000_000
    bench.postgres.create_devices("fleet", rows, 7)
    with Server(bench.binary) as server:
        layout = "LAYOUT(HYBRID_HASH_CACHE(TTL 86400 PATH 'fleet' max_hot_key_count 10000))"
        server.sql(bench.postgres.dictionary("fleet", "fleet", layout))
        for name, step in (("filling", 1), ("serving", 1_234_567)):
            bench.stream(server, name, ({"deviceId": f"d{seq * step % rows:07}", "seq": seq} for seq in range(rows)))
            cost = bench.run(server, JOIN.format(name, "fleet"), rows)
            misses = server.sql("SHOW DICTIONARIES")["rows"][0]["misses"]
            print(f"hybrid, {name}: {cost}; {misses:,} keys fetched so far", flush=True)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    bench.require("peak resident MiB", int(status.split("VmHWM:")[1].split()[0]) / 1024, most=100)
    bench.require("keys fetched twice, in a thousand", (misses - rows) * 1000 / rows, most=1)


WORKLOADS = {"direct": direct, "warm": warm, "hybrid": hybrid}


def main() -> int:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(WORKLOADS):
        sys.exit(__doc__)
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(sys.argv[1]), postgres, Path(folder))
        for name in sys.argv[2:] or WORKLOADS:
            WORKLOADS[name](bench)
    print("missed: " + "; ".join(bench.missed) if bench.missed else "every target is met")
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
