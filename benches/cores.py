"""What the second core gains. Needs a quiet machine with two cores or more."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import workloads
from harness import Json, Server, file_action, until

COPIES = 8


@contextmanager
def server_on(binary: Path, cores: int) -> Iterator[Server]:
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(everywhere)[:cores])
    with Server(binary) as server:
        os.sched_setaffinity(0, everywhere)
        yield server


def seconds(server: Server, rows: list[Json], streams: int) -> float:
    """The best time in which a two-rule pipeline on each stream passes `COPIES` times `rows`."""
    rules: dict[str, Json] = {}
    for name in (f"line{number}" for number in range(streams)):
        workloads.write_stream(server, name, rows)
        path = server.home / f"{name}.lines"
        path.write_bytes(path.read_bytes() * COPIES)
        server.sql(f"CREATE STREAM hot_{name} ()")
        server.rule(f"last_{name}", f"SELECT * FROM hot_{name}", file_action(server.home / f"{name}.out"))
        sql = f"SELECT deviceId, seq FROM {name} WHERE temperature > 39"
        rules[name] = {"sql": sql, "actions": [workloads.to_topic("memory", f"hot_{name}")]}
    os.sync()
    times = []
    for _ in range(3):
        started = time.perf_counter()
        workloads.import_rules(server, rules)
        until(lambda: all(server.status(name)["message"] == "done" for name in rules), "the end of input", every=0.02)
        times.append(time.perf_counter() - started)
    want = [row["seq"] for row in rows if row["temperature"] > 39] * COPIES * len(times)
    for name in rules:
        workloads.wait_for_output(server, f"last_{name}", "file", len(want))
        workloads.check([row["seq"] for row in workloads.read_lines(server.home / f"{name}.out")], want)
    return min(times)


def compare(binary: Path, name: str, run: Callable[[Server], float]) -> None:
    times = []
    for cores in (1, 2):
        with server_on(binary, cores) as server:
            times.append(run(server))
    print(
        f"{name}: {times[0]:.2f} s on one core, {times[1]:.2f} s on two, {times[0] / times[1]:.2f} times as fast",
        flush=True,
    )


def main(binary: Path) -> None:
    rows = workloads.sample(100_000)
    wide = [workloads.widened(row) for row in rows[:100_000]]
    compare(binary, "two pipelines", lambda server: seconds(server, rows, 2))
    compare(binary, "one stream of 40 columns", lambda server: seconds(server, wide, 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
