"""Round trips at 1,000 messages a second, beside Mosquitto's and beside a heavy rule. Needs a quiet machine."""

import statistics
import sys
import time
from pathlib import Path

import mqtt
import workloads
from harness import Server, compact

MESSAGE = compact(workloads.device(7) | {"ts": 0, "temperature": 35.5, "humidity": 50, "status": "ok", "seq": 1})


def report(name: str, trips: list[float]) -> None:
    percentiles = statistics.quantiles(trips, n=100)
    print(f"{name}: median {percentiles[49]:.0f} µs, p99 {percentiles[98]:.0f} µs", flush=True)


def main(binary: Path) -> None:
    with Server(binary) as server, mqtt.mosquitto() as mosquitto:
        workloads.set_up_gateway(server, server.mqtt_port)
        ours, theirs = [], []
        for _ in range(20):  # in turns, so that both meet the same noise
            ours += mqtt.round_trips(server.mqtt_port, "in/0", "out", MESSAGE, 500)
            theirs += mqtt.round_trips(mosquitto, "in/0", "in/0", MESSAGE, 500)
        report("Brooklet, with a join", ours)
        report("Mosquitto, relaying", theirs)

        workloads.write_stream(server, "ballast", ({"n": n} for n in range(1_000_000)))
        for name in ("heavy1", "heavy2"):
            server.rule(name, "SELECT sha512(rpad(cast(n, 'string'), 20000)) AS digest FROM ballast", {"nop": {}})
        report(
            "beside two rules that each fill a core", mqtt.round_trips(server.mqtt_port, "in/0", "out", MESSAGE, 2_000)
        )
        calls = []
        for _ in range(200):
            started = time.perf_counter()
            workloads.check(server.status("heavy1")["status"], "running")
            calls.append((time.perf_counter() - started) * 1e6)
        report("a status call meanwhile", calls)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
