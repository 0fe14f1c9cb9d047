"""What ten times as many table rows, rules, topics, groups or clients cost."""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import workloads
from harness import Server

MILLION = 1_000_000
DIMENSIONS: dict[str, tuple[int, Callable[[Server, int], workloads.Cost]]] = {
    "table row": (MILLION, workloads.pipeline),
    "rule": (10_000, workloads.many_rules),
    "topic": (MILLION, lambda server, size: workloads.gateway(server, topics=size, events=MILLION)),
    "group": (10_000, workloads.window),
    "client": (9_999, lambda server, size: workloads.gateway(server, clients=size)),
}


def compare(binary: Path, thing: str) -> None:
    size, workload = DIMENSIONS[thing]
    small = workloads.best(binary, lambda server: workload(server, size // 10), runs=2)
    large = workloads.best(binary, lambda server: workload(server, size), runs=2)
    held = f", {large.bytes_each[thing]:.0f} bytes a {thing}" if thing in large.bytes_each else ""
    ratio = large.cpu_us / small.cpu_us
    print(
        f"{size:,} {thing}s: {large.cpu_us:.2f} µs, {ratio:.2f} times the {small.cpu_us:.2f} of a tenth{held}",
        flush=True,
    )


def time_rules(binary: Path, count: int = 10_000) -> None:
    rules = workloads.pickers(count)
    with Server(binary) as server:
        workloads.set_up_picking(server)
        started = time.perf_counter()
        for name, rule in rules.items():
            server.call(f"PUT /rules/{name}", rule)
        print(f"{count:,} rules are created one call each in {time.perf_counter() - started:.1f} s")
    with Server(binary) as server:
        workloads.set_up_picking(server)
        started = time.perf_counter()
        workloads.import_rules(server, rules)
        imported = time.perf_counter()
        server.process.terminate()
        server.process.wait()
        server.start()
        restarted = time.perf_counter()
        workloads.check({rule["status"] for rule in server.call("GET /rules")}, {"running"})
        print(
            f"{count:,} rules are imported in {imported - started:.1f} s; the server restarts in {restarted - imported:.1f} s"
        )


def main(binary: Path) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    time_rules(binary)
    for thing in DIMENSIONS:
        compare(binary, thing)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
