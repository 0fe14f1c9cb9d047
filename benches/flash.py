"""What the default durability costs: bytes written, the rate of acknowledgements, pauses, and repeats after a kill.

It fails where a figure passes its bound. The temporary folder must be on a disk.
"""

import json
import os
import random
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import mqtt
from harness import Server, compact, until
from workloads import check, to_topic, wait_for_output

DEVICES = 10_000
MILLION = 1_000_000
# Long enough to hold two of the checkpoints that a rule without output has once a minute.
WEAR_SECONDS = 130
WINDOW = "SELECT device, avg(t), max(t), count(*) FROM readings GROUP BY device, TUMBLINGWINDOW(dd, 1)"
STREAM = 'CREATE STREAM readings () WITH (DATASOURCE="in")'

missed: list[str] = []


def report(name: str, figure: float, unit: str, is_within: bool) -> None:
    print(f"{name}: {figure:.1f} {unit}", flush=True)
    if not is_within:
        missed.append(name)


def reading(device: int) -> str:
    return compact({"device": f"device-{device:07}", "t": round(random.uniform(0, 50), 2)})


def written_bytes(server: Server) -> int:
    counters = dict(line.split(": ") for line in Path(f"/proc/{server.process.pid}/io").read_text().splitlines())
    return int(counters["write_bytes"])


def rows_in(server: Server, rule: str) -> int:
    status = server.status(rule).items()
    return sum(int(n) for name, n in status if name.startswith("source") and name.endswith("records_in_total"))


def send_steadily(client: socket.socket, packets: Iterable[bytes], per_second: int) -> None:
    start = time.perf_counter()
    for number, packet in enumerate(packets):
        time.sleep(max(0.0, start + number / per_second - time.perf_counter()))
        client.sendall(packet)


def discard_answers(client: socket.socket) -> None:
    with suppress(OSError):
        while client.recv(1 << 16):
            pass


def wear(binary: Path, per_second: int, qos: int, bound: float) -> None:
    with Server(binary) as server, mqtt.connect(server.mqtt_port) as client:
        server.sql(STREAM)
        server.rule("window", WINDOW, {"nop": {}})
        threading.Thread(target=discard_answers, args=(client,), daemon=True).start()
        client.sendall(b"".join(mqtt.publish("in", reading(device)) for device in range(DEVICES)))
        time.sleep(7)
        count = per_second * WEAR_SECONDS
        before = written_bytes(server)
        ids = (number % 65_000 + 1 if qos else None for number in range(count))
        packets = (mqtt.publish("in", reading(random.randrange(DEVICES)), packet_id) for packet_id in ids)
        send_steadily(client, packets, per_second)
        rate = (written_bytes(server) - before) * 3600 / WEAR_SECONDS / MILLION
        until(lambda: rows_in(server, "window") == DEVICES + count, "every reading")
    report(f"written at {per_second} a second of QoS {qos}", rate, "MB an hour", 0 < rate <= bound)


def waiting_publisher(binary: Path, count: int = 2_000) -> None:
    with Server(binary) as server:
        server.sql(STREAM)
        server.rule("window", WINDOW, {"nop": {}})
        with (server.home / "probe").open("wb", buffering=0) as probe:
            start = time.perf_counter()
            for device in range(count):
                probe.write(reading(device).encode())
                os.fdatasync(probe.fileno())
            disk_seconds = time.perf_counter() - start
        with mqtt.connect(server.mqtt_port) as client:
            start = time.perf_counter()
            for number in range(1, count + 1):
                client.sendall(mqtt.publish("in", reading(number), number))
                check(client.recv(4, socket.MSG_WAITALL)[2:], number.to_bytes(2, "big"))
            share = 100 * disk_seconds / (time.perf_counter() - start)
    report(
        "a publisher that waits for each PUBACK", share, f"% of {count / disk_seconds:.0f} syncs a second", share >= 50
    )


def pause(binary: Path) -> None:
    """Times an alarm while a window of a million groups is written whole, and then while one group keeps changing."""
    with Server(binary) as server, mqtt.connect(server.mqtt_port) as client:
        server.sql(STREAM + '; CREATE STREAM pings () WITH (DATASOURCE="ping")')
        server.rule("window", WINDOW, {"nop": {}})
        server.rule("alarm", "SELECT * FROM pings", to_topic("mqtt", "pong"))
        for first in range(0, MILLION, DEVICES):
            client.sendall(mqtt.publish("in", f"[{','.join(map(reading, range(first, first + DEVICES)))}]"))
        until(lambda: rows_in(server, "window") == MILLION, "the groups")
        delays = []
        with mqtt.connect(server.mqtt_port, "pong") as subscriber:
            pongs = mqtt.payloads(subscriber)
            for _ in range(1_000):
                sent = time.perf_counter()
                client.sendall(mqtt.publish("in", reading(1)) + mqtt.publish("ping", '{"n":1}'))
                next(pongs)
                delays.append((time.perf_counter() - sent) * 1e3)
                time.sleep(0.01)
    report("the longest delay of an alarm beside a million groups", max(delays), "ms", max(delays) < 50)


def repeats(binary: Path, per_second: int = 100, count: int = 1_050) -> None:
    with Server(binary) as server:
        path = server.home / "rows"
        server.sql(STREAM)
        server.rule("copy", "SELECT * FROM readings", {"file": {"path": str(path), "sendSingle": True}})
        with mqtt.connect(server.mqtt_port) as client:
            send_steadily(client, (mqtt.publish("in", compact({"n": n}), n + 1) for n in range(count)), per_second)
            acknowledgements = b""
            while len(acknowledgements) < 4 * count:
                acknowledgements += client.recv(1 << 16)
        wait_for_output(server, "copy", "file", count)
        server.kill()
        server.start()
        time.sleep(2)
        numbers = [json.loads(line)["n"] for line in path.read_text().splitlines()]
    check(sorted(set(numbers)), list(range(count)))
    seconds = (len(numbers) - count) / per_second
    report("output that repeats after a kill", seconds, "s", seconds <= 1.5)


def main(binary: Path) -> None:
    waiting_publisher(binary)
    repeats(binary)
    pause(binary)
    wear(binary, per_second=10, qos=1, bound=100)
    wear(binary, per_second=10, qos=0, bound=20)
    wear(binary, per_second=1_000, qos=0, bound=150)
    if missed:
        sys.exit(f"past their bounds: {'; '.join(missed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
