"""Just enough MQTT 3.1.1 to load a broker cheaply, and a Mosquitto to compare with."""

import itertools
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness import free_port, until

CONNECT, PUBLISH, PUBACK, SUBSCRIBE = 0x10, 0x30, 0x40, 0x82
_serials = itertools.count()


def _text(text: str) -> bytes:
    return len(text.encode()).to_bytes(2, "big") + text.encode()


def _packet(kind: int, body: bytes) -> bytes:
    length, digits = len(body), bytearray([kind])
    while length > 127:
        digits.append(length & 127 | 128)
        length >>= 7
    return bytes(digits) + bytes([length]) + body


def publish(topic: str, payload: str, packet_id: int | None = None) -> bytes:
    """A packet, to be sent later with others. With an id it is at QoS 1."""
    if packet_id is None:
        return _packet(PUBLISH, _text(topic) + payload.encode())
    return _packet(PUBLISH | 2, _text(topic) + packet_id.to_bytes(2, "big") + payload.encode())


def connect(port: int, topic_filter: str | None = None) -> socket.socket:
    """A client with a clean session and no keep-alive, once the broker has confirmed it."""
    client = socket.create_connection(("127.0.0.1", port))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.sendall(_packet(CONNECT, _text("MQTT") + bytes([4, 2, 0, 0]) + _text(f"bench{next(_serials)}")))
    client.recv(4, socket.MSG_WAITALL)
    if topic_filter is not None:
        client.sendall(_packet(SUBSCRIBE, bytes([0, 1]) + _text(topic_filter) + bytes([0])))
        client.recv(5, socket.MSG_WAITALL)
    return client


def payloads(client: socket.socket) -> Iterator[bytes]:
    """What a subscribed client receives, until it is closed. It acknowledges what comes at QoS 1."""
    with suppress(OSError, IndexError), client.makefile("rb", 1 << 18) as stream:
        while header := stream.read(1):
            length = 0
            for shift in itertools.count(step=7):
                digit = stream.read(1)[0]
                length |= (digit & 127) << shift
                if digit < 128:
                    break
            body = stream.read(length)
            start = 2 + int.from_bytes(body[:2], "big")
            if header[0] & 0xF6 == PUBLISH | 2:
                client.sendall(_packet(PUBACK, body[start : start + 2]))
                start += 2
            yield body[start:]


@contextmanager
def collected(port: int, topic_filter: str) -> Iterator[list[bytes]]:
    """A list that fills with the payloads on a topic."""
    received: list[bytes] = []
    with connect(port, topic_filter) as client:

        def collect() -> None:
            for payload in payloads(client):
                received.append(payload)  # noqa: PERF402 (the list is read while it fills)

        threading.Thread(target=collect, daemon=True).start()
        yield received
        client.shutdown(socket.SHUT_RDWR)


def round_trips(port: int, topic_in: str, topic_out: str, payload: str, count: int) -> list[float]:
    """The microseconds that each of `count` messages takes, at 1,000 a second."""
    trips, packet = [], publish(topic_in, payload)
    with connect(port, topic_out) as subscriber, connect(port) as publisher:
        answers = payloads(subscriber)
        for _ in range(count):
            sent = time.perf_counter()
            publisher.sendall(packet)
            next(answers)
            trips.append((time.perf_counter() - sent) * 1e6)
            time.sleep(max(0, sent + 0.001 - time.perf_counter()))
    return trips


@contextmanager
def mosquitto() -> Iterator[int]:
    """Yields the port of a Mosquitto that drops nothing and does not wait to fill its packets."""
    port = free_port()
    with tempfile.NamedTemporaryFile("w") as config:
        settings = [f"listener {port} 127.0.0.1", "allow_anonymous true", "set_tcp_nodelay true"]
        print(*settings, "max_queued_messages 0", sep="\n", file=config, flush=True)
        command = [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", config.name]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

            def is_listening() -> bool:
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            try:
                until(is_listening, "Mosquitto to listen", 20, 0.01)
                yield port
            finally:
                process.kill()
