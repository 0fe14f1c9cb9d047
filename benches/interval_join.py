#!/usr/bin/env python3
"""Measures joins of two JSON streams within a time bound, and exits 1 where a target is missed.

usage: interval_join.py BINARY [cost|hot|encodings|idle|pruning|memory ...]
"""

import random
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import START_MS, Server, file_action, floor_us, until

KEYS = 100_000
RUNS = 3
MIB = 2**20

Digest = tuple[int, int]


def digest(lines: list[str]) -> Digest:
    """The same for the same lines in any order."""
    return len(lines), sum(map(hash, lines))


@dataclass
class Run:
    cpu_us: float
    """For each event of either stream."""
    figures: dict[str, int]
    samples: list[tuple[int, int, int]] = field(default_factory=list)
    """Events taken, bytes of state and resident bytes, several times a second."""

    @property
    def peak_state_mib(self) -> float:
        return max(state for _, state, _ in self.samples) / MIB

    @property
    def peak_rss_mib(self) -> float:
        return max(rss for _, _, rss in self.samples) / MIB


@dataclass
class Bench:
    binary: Path
    folder: Path
    floor: float
    missed: list[str] = field(default_factory=list)

    def write(self, name: str, keys: Iterable[int]) -> None:
        """Row n has `seq` n and is n ms after the start. Rows are like those that the floor reads."""
        with (self.folder / f"{name}.lines").open("w") as lines:
            lines.writelines(
                f'{{"deviceId":"d{key:06}","ts":{START_MS + seq},"temperature":{20 + seq % 1999 / 100:.2f},'
                f'"humidity":{30 + seq % 397 / 10:.1f},"status":"ok","seq":{seq}}}\n'
                for seq, key in enumerate(keys)
            )

    def write_pairs(self, rows: int, lag: int, keys: int = KEYS) -> None:
        """Each row of `a` has its partner `lag` ms later in `b`."""
        shuffled = random.Random(1).sample(range(keys), keys)
        self.write("a", (shuffled[seq % keys] for seq in range(rows)))
        self.write("b", (shuffled[(seq - lag) % keys] for seq in range(rows)))

    def run(self, sql: str, events: int, expected: Digest | int, **options: Any) -> Run:
        """`expected` is the digest of the rows, which go to a file; or their number, and they go nowhere."""
        output = self.folder / "out.lines"
        output.unlink(missing_ok=True)
        run = Run(0, {})
        with Server(self.binary) as server:
            for name in "ab":
                server.file_stream(name, self.folder / f"{name}.lines")
            before = server.cpu_seconds()
            server.rule("join", sql, {"nop": {}} if isinstance(expected, int) else file_action(output), **options)

            def has_ended() -> bool:
                status = server.status("join")
                run.figures = {name.split("_0_", 1)[1]: it for name, it in status.items() if "_join_" in name}
                taken = run.figures.get("left_events", 0) + run.figures.get("right_events", 0)
                run.samples.append((taken, run.figures.get("state_bytes", 0), server.rss_bytes()))
                if status["status"] != "running" and taken != events:
                    sys.exit(f"the rule ended after {taken} of {events} events: {status.get('message')}")
                return bool(status["status"] != "running")

            until(has_ended, "the join to end", every=0.05)
            run.cpu_us = (server.cpu_seconds() - before) * 1e6 / events
        if isinstance(expected, int):
            is_right = run.figures["records_out_total"] == expected
        else:
            is_right = digest(output.read_text().splitlines()) == expected
        if not is_right:
            sys.exit(f"wrong output from: {sql}")
        return run

    def best(self, sql: str, events: int, expected: Digest | int, **options: Any) -> Run:
        return min((self.run(sql, events, expected, **options) for _ in range(RUNS)), key=lambda run: run.cpu_us)

    def show(self, name: str, run: Run) -> None:
        cost = f"{run.cpu_us:.2f} µs, {run.cpu_us / self.floor:.1f} floors an event"
        print(f"{name}: {cost}; state {run.peak_state_mib:.1f} MiB, resident {run.peak_rss_mib:.0f} MiB", flush=True)

    def require(self, what: str, value: float, bound: float) -> None:
        print(f"  {what}: {value:.2f} (at most {bound})", flush=True)
        if value > bound:
            self.missed.append(what)


def paired(columns: str, lag: int) -> str:
    bound = f"b.ts BETWEEN a.ts + INTERVAL '{lag - 100}ms' AND a.ts + INTERVAL '{lag}ms'"
    return f"SELECT {columns} FROM a JOIN b ON a.deviceId = b.deviceId AND {bound}"


def cost(bench: Bench) -> None:
    """An inner join over 100,000 keys, with ever more rows waiting for their partners."""
    pairs, costs = 1_500_000, []
    devices = [f"d{key:06}" for key in random.Random(1).sample(range(KEYS), KEYS)]
    # With fewer, the state would mostly be the rows by which one file's reader is ahead of the other's.
    for lag in (100_000, 1_000_000):
        rows = lag + pairs
        bench.write_pairs(rows, lag)
        line = '{"deviceId":"%s","partner":%d,"seq":%d}'
        expected = digest([line % (devices[seq % KEYS], seq + lag, seq) for seq in range(pairs)])
        run = bench.best(paired("a.deviceId, a.seq, b.seq AS partner", lag), 2 * rows, expected)
        bench.show(f"{lag:,} rows waiting", run)
        bench.require(f"floors with {lag:,} rows waiting", run.cpu_us / bench.floor, 6)
        costs.append(run.cpu_us)
    bench.require("cost at ten times the state, as a multiple", costs[1] / costs[0], 1.5)


def hot(bench: Bench) -> None:
    """One key. Ten times the state must not mean ten times the cost, even where any row could match."""
    rows = 1_000_000
    bench.write_pairs(rows, 0, keys=1)
    workloads = {
        "inner": ("JOIN", "b.ts BETWEEN a.ts + INTERVAL '{0}ms' AND a.ts + INTERVAL '{0}ms'"),
        "semi": ("LEFT SEMI JOIN", "b.ts BETWEEN a.ts - INTERVAL '{0}ms' AND a.ts + INTERVAL '{0}ms'"),
    }
    for name, (join, bound) in workloads.items():
        costs = []
        for lag in (10_000, 100_000):
            sql = f"SELECT a.seq FROM a {join} b ON a.deviceId = b.deviceId AND {bound.format(lag)}"
            run = bench.best(sql, 2 * rows, rows - lag if name == "inner" else rows)
            bench.show(f"one key, {name}, {lag:,} rows waiting", run)
            costs.append(run.cpu_us)
        bench.require(f"cost of a hot {name} join at ten times the state, as a multiple", costs[1] / costs[0], 1.5)


def encodings(bench: Bench) -> None:
    """Both encodings, with all six columns kept and with three."""
    rows, lag = 1_000_000, 100_000
    bench.write_pairs(rows, lag)
    for columns in ("*", "a.seq"):
        for encoding in ("cpuFriendly", "compact"):
            run = bench.best(paired(columns, lag), 2 * rows, rows - lag, joinRowEncoding=encoding)
            bench.show(f"SELECT {columns}, {encoding}", run)


def idle(bench: Bench) -> None:
    """One side has ended, and its rows wait for a time that the other never reaches."""
    rows = 3_000_000
    bench.write("b", (KEYS + seq % KEYS for seq in range(rows)))
    for held in (1, 100_000):
        bench.write("a", range(held))
        # In the join's eyes `a` is two hours ahead.
        bound = "date_diff_within(1s, a.ts + 7200000, b.ts)"
        run = bench.best(f"SELECT a.seq FROM a JOIN b ON a.deviceId = b.deviceId AND {bound}", rows + held, 0)
        bench.show(f"{held:,} rows held by a silent side", run)


def pruning(bench: Bench) -> None:
    """The same pairs twice. With a wider bound, no row of `b` is behind `a` when it comes, so all are kept."""
    rows, lag = 1_000_000, 50_000
    bench.write_pairs(rows, lag)
    for lower in (lag, -lag + 1):
        bound = f"b.ts - a.ts BETWEEN INTERVAL '{lower}ms' AND INTERVAL '{lag}ms'"
        run = bench.best(f"SELECT a.seq FROM a JOIN b ON a.deviceId = b.deviceId AND {bound}", 2 * rows, rows - lag)
        bench.show(f"{run.figures['build_side_prunes']:,} rows never kept", run)


def memory(bench: Bench) -> None:
    """20 million events whose keys never repeat, so that neither rows nor keys may pile up."""
    rows, lag = 10_000_000, 100_000
    for name in "ab":
        bench.write(name, range(rows))
    bound = f"b.ts BETWEEN a.ts AND a.ts + INTERVAL '{lag}ms'"
    sql = f"SELECT a.deviceId FROM a JOIN b ON a.seq + {lag} = b.seq AND {bound}"
    run = bench.run(sql, 2 * rows, rows - lag)
    bench.show("20 million events", run)
    quarters = [max(rss for taken, _, rss in run.samples if taken * 2 // rows == it) / MIB for it in range(4)]
    print("  peak resident MiB by quarter: " + ", ".join(f"{quarter:.0f}" for quarter in quarters))
    print(f"  keys freed: {run.figures['idle_key_cleanups']:,}; rows never kept: {run.figures['build_side_prunes']:,}")
    bench.require("memory in the last quarter, as a multiple of the first", quarters[3] / quarters[0], 1.25)


WORKLOADS = {"cost": cost, "hot": hot, "encodings": encodings, "idle": idle, "pruning": pruning, "memory": memory}


def main() -> int:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(WORKLOADS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(sys.argv[1]), Path(folder), floor_us())
        print(f"floor: {bench.floor:.3f} µs an event", flush=True)
        for name in sys.argv[2:] or WORKLOADS:
            WORKLOADS[name](bench)
    print("missed: " + "; ".join(bench.missed) if bench.missed else "every target is met")
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
