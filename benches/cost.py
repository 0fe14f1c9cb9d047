"""CPU time for each event, and memory, on the standard workloads."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import workloads
from harness import Server, floor_us

ROWS: dict[str, Callable[[Server], workloads.Cost]] = {
    "filter": workloads.filtered,
    "filter, 24 shapes in turn": functools.partial(workloads.filtered, reshape=workloads.mixed),
    "filter, nested": functools.partial(
        workloads.filtered, reshape=workloads.nested, temperature="`values`->temperature"
    ),
    "filter, 40 columns": functools.partial(workloads.filtered, reshape=workloads.widened),
    "filter, over a view": workloads.filter_over_view,
    "window": workloads.window,
    "window, over a view": workloads.window_over_view,
    "window, with aggregates that span windows": workloads.series,
    "pipeline": workloads.pipeline,
    "gateway": workloads.gateway,
    "gateway, through Mosquitto": workloads.gateway_through_mosquitto,
    "many rules": workloads.many_rules,
}


def main(binary: Path) -> None:
    floor = floor_us()
    with Server(binary) as server:
        print(f"floor: {floor:.3f} µs an event; idle server: {server.rss_bytes() / 2**20:.1f} MiB")
    for name, workload in ROWS.items():
        cost = workloads.best(binary, workload)
        held = [
            f", {cost.bytes_each[thing]:.0f} bytes a {thing}"
            for thing in ("table row", "rule")
            if thing in cost.bytes_each
        ]
        print(f"{name}: {cost.cpu_us:.2f} µs, {cost.cpu_us / floor:.1f} floors{''.join(held)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
