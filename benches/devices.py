"""A gateway's everyday load: many devices that each send single messages, through a filter. Needs a quiet machine."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import mqtt
import workloads
from harness import Server, compact, readings

DEVICES = 200
MESSAGES_A_SECOND = 5_000
ROWS = list(readings(15_000))
RUNS = 3


def run(binary: Path, qos: int) -> tuple[float, float]:
    """Returns the server's CPU time for a message, and the median round trip, both in microseconds."""
    wanted = {row["seq"] for row in ROWS if row["temperature"] > 30}
    packets = [mqtt.publish("in", compact(row), row["seq"] + 1 if qos else None) for row in ROWS]
    with ThreadPoolExecutor() as threads, Server(binary) as server, ExitStack() as sockets:
        server.sql('CREATE STREAM readings () WITH (DATASOURCE="in")')
        action = {"mqtt": {"topic": "out", "sendSingle": True}}
        server.rule("hot", "SELECT * FROM readings WHERE temperature > 30", action)
        devices = [sockets.enter_context(mqtt.connect(server.mqtt_port)) for _ in range(DEVICES)]
        results = mqtt.payloads(sockets.enter_context(mqtt.connect(server.mqtt_port, "out")))
        receiving = threads.submit(lambda: {json.loads(next(results))["seq"]: time.perf_counter() for _ in wanted})

        sent = []
        cpu_before = server.cpu_seconds()
        started = time.perf_counter()
        for seq, packet in enumerate(packets):
            time.sleep(max(0, started + seq / MESSAGES_A_SECOND - time.perf_counter()))
            sent.append(time.perf_counter())
            devices[seq % DEVICES].sendall(packet)
        arrivals = receiving.result(timeout=30)
        cost = (server.cpu_seconds() - cpu_before) / len(packets)
    workloads.check(set(arrivals), wanted)
    round_trip = statistics.median(arrived - sent[seq] for seq, arrived in arrivals.items())
    return cost * 1e6, round_trip * 1e6


def main(binary: Path) -> None:
    for qos in (0, 1):
        cost, round_trip = sorted(run(binary, qos) for _ in range(RUNS))[RUNS // 2]
        print(f"QoS {qos}: {cost:.1f} µs a message, median round trip {round_trip:.0f} µs", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
