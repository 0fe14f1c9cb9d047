"""What durable rules cost, how soon they are back after a kill, and a million messages for a dead uplink."""

import functools
import itertools
import json
import socket
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import mqtt
import workloads
from harness import START_MS, Server, compact, free_port, readings, until
from workloads import Cost, check, to_topic

MILLION = 1_000_000
MIB = 1 << 20


def compare(binary: Path, name: str, workload: Callable[..., Cost]) -> None:
    plain, durable = (workloads.best(binary, functools.partial(workload, qos=qos)).cpu_us for qos in (0, 1))
    print(f"{name}: {plain:.2f} µs an event at qos 0, {durable:.2f} at qos 1 ({durable / plain:.2f}x)", flush=True)


def recover(binary: Path, name: str, sql: str, sink: str, verify: Callable[[Server], None]) -> None:
    """Times the start after a kill, up to when REST answers. By then every rule has its state."""
    with Server(binary) as server:
        server.sql('CREATE STREAM keyed () WITH (TYPE="memory", DATASOURCE="keyed", TIMESTAMP="ts")')
        server.sql('CREATE TABLE latest () WITH (TYPE="memory", DATASOURCE="latest", KEY="deviceId")')
        server.rule("keeper", sql, to_topic("memory", sink), qos=1, isEventTime="WINDOW" in sql)
        rows = ({"deviceId": f"d{key:06}", "ts": START_MS, "v": key} for key in range(MILLION))
        workloads.write_stream(server, "feed", rows)
        server.rule("load", "SELECT * FROM feed", to_topic("memory", "keyed"))
        until(lambda: server.status("load")["status"] == "stopped", "the keys to load")
        time.sleep(8)  # until the last checkpoint
        starts = []
        for _ in range(3):
            server.kill()
            started = time.perf_counter()
            server.start()
            check(server.status("keeper")["status"], "running")
            starts.append(time.perf_counter() - started)
        cpu = server.cpu_seconds()
        verify(server)
        print(f"{name}: back in {min(starts):.2f} s, with {cpu:.2f} s of CPU", flush=True)


def closes_a_million_groups(server: Server) -> None:
    server.sql(f"INSERT INTO keyed (deviceId, ts, v) VALUES ('last', {START_MS + 7_200_000}, 0)")
    workloads.wait_for_output(server, "keeper", "memory", MILLION)


def knows_every_key(server: Server) -> None:
    server.sql("INSERT INTO keyed (deviceId, v) VALUES ('d000007', 1), ('d999999', 1)")
    workloads.wait_for_output(server, "keeper", "memory", 2)
    check(server.sql("SELECT sum(total) AS total FROM latest")["rows"], [{"total": 8 + MILLION}])


def holds_a_million_rows(server: Server) -> None:
    check(server.sql("SELECT count(*) AS n FROM latest")["rows"], [{"n": MILLION}])


def receive_uplink(port: int, count: int) -> None:
    """Plays the broker that has come back, and checks that the messages are all there, in order."""
    with socket.create_server(("127.0.0.1", port)) as listener, listener.accept()[0] as link:
        link.settimeout(60)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.recv(1 << 10)
        link.sendall(bytes([0x20, 2, 0, 0]))
        received = (payload for payload in mqtt.payloads(link) if payload)
        check([json.loads(payload)["seq"] for payload in itertools.islice(received, count)], list(range(count)))


def dead_uplink(binary: Path, qos: int) -> None:
    port, burst = free_port(), 1_000
    with Server(binary) as server:
        server.sql('CREATE STREAM readings () WITH (DATASOURCE="in")')
        server.rule(
            "uplink", "SELECT * FROM readings", to_topic("mqtt", "up", server=f"tcp://127.0.0.1:{port}"), qos=qos
        )
        server.rule("alarm", f"SELECT seq FROM readings WHERE seq % {burst} = {burst - 1}", to_topic("mqtt", "alarm"))
        packets = (mqtt.publish("in", compact(row)) for row in readings(MILLION))
        delays, memory = [], []
        with mqtt.connect(server.mqtt_port, "alarm") as subscriber, mqtt.connect(server.mqtt_port) as publisher:
            alarms = mqtt.payloads(subscriber)
            while chunk := b"".join(itertools.islice(packets, burst)):
                sent = time.perf_counter()
                publisher.sendall(chunk)
                next(alarms)
                delays.append((time.perf_counter() - sent) * 1e3)
                memory.append(server.rss_bytes() / MIB)
        receive_uplink(port, MILLION)
    tenth = len(memory) // 10
    print(
        f"dead uplink at qos {qos}: all delivered in order; at most {max(memory[:tenth]):.0f} MiB in the first tenth and "
        f"{max(memory):.0f} MiB in all; the alarm at the end of each {burst} took {statistics.median(delays):.1f} ms at "
        f"the median and {statistics.quantiles(delays, n=100)[98]:.1f} ms at p99",
        flush=True,
    )


def main(binary: Path) -> None:
    compare(binary, "pipeline", workloads.pipeline)
    compare(binary, "gateway", workloads.gateway)
    window = "SELECT deviceId, count(*) AS n, avg(v) AS mean FROM keyed GROUP BY deviceId, TUMBLINGWINDOW(hh, 1)"
    recover(binary, "a window of a million groups", window, "out", closes_a_million_groups)
    function = "SELECT deviceId, acc_sum(v) OVER (PARTITION BY deviceId) AS total FROM keyed"
    recover(binary, "a function of a million partitions", f"{function} WHERE isnull(ts)", "latest", knows_every_key)
    recover(binary, "a table of a million rows", "SELECT * FROM keyed", "latest", holds_a_million_rows)
    for qos in (0, 1):
        dead_uplink(binary, qos)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
