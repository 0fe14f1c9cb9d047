"""An idle server's CPU time, and memory over a quarter of an hour of traffic and rule churn."""

import itertools
import sys
import time
from pathlib import Path

import mqtt
import workloads
from harness import Server, compact, until

RULES, IDLE_SECONDS, MINUTES = 1_000, 30, 15
CHURN = [
    "SELECT deviceId, avg(temperature) AS mean FROM readings WHERE seq > {} GROUP BY deviceId, TUMBLINGWINDOW(ss, 1)",
    "SELECT lag(temperature) OVER (PARTITION BY deviceId) AS before FROM readings WHERE seq != {}",
    "SELECT * FROM readings WHERE seq = {}",
]


def main(binary: Path) -> None:
    with Server(binary) as server:
        workloads.set_up_picking(server)
        workloads.import_rules(server, workloads.pickers(RULES))
        time.sleep(1)
        before = server.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        print(
            f"{RULES:,} idle rules: {(server.cpu_seconds() - before) * 1000:.1f} ms of CPU in {IDLE_SECONDS} s",
            flush=True,
        )

        burst = b"".join(mqtt.publish("in/0", compact(row)) for row in workloads.sample(RULES, workloads.BURST))
        sizes, rounds = [], itertools.count()
        with mqtt.connect(server.mqtt_port) as publisher, mqtt.collected(server.mqtt_port, "out") as received:
            for _ in range(MINUTES):
                end = time.monotonic() + 60
                while time.monotonic() < end:
                    number = next(rounds)
                    server.rule(f"churn{number}", CHURN[number % len(CHURN)].format(number), {"nop": {}})
                    publisher.sendall(burst)
                    until(lambda: len(received) == workloads.BURST, "a burst to be answered", 60, 0.01)
                    received.clear()
                    if number >= 10:
                        server.call(f"DELETE /rules/churn{number - 10}")
                    time.sleep(0.1)
                sizes.append(f"{server.rss_bytes() / 2**20:.1f}")
        print(f"{next(rounds):,} rules made and deleted under traffic; MiB by the minute: {' '.join(sizes)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
