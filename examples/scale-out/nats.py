"""Just enough of a NATS client to store messages and read them back, through the loss of a server."""

import json
import random
import socket
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")


class Client:
    """Its calls are tried again, on any server, until they succeed."""

    def __init__(self, ports: list[int]) -> None:
        self._ports = ports
        self._socket: socket.socket | None = None

    def call(self, call: str, body: Json | None = None) -> Json:
        """A request to JetStream's interface."""
        return self._insist(lambda: answer(self._exchange([(f"$JS.API.{call}", "", body)], 1)[0]))

    def store(self, messages: list[tuple[str, str, Json]]) -> None:
        """Each is a subject, an id and a payload. JetStream drops the repeats by their ids."""
        self._insist(lambda: [answer(reply) for reply in self._exchange([*messages], len(messages))])

    def count(self, stream: str) -> int:
        return int(self.call(f"STREAM.INFO.{stream}")["state"]["messages"])

    def read(self, stream: str) -> list[Json]:
        count = self.count(stream)

        def attempt() -> list[Json]:
            request = {"stream_name": stream, "config": {"ack_policy": "none"}}
            pull = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{self.call(f'CONSUMER.CREATE.{stream}', request)['name']}"
            return [answer(payload) for payload in self._exchange([(pull, "", {"batch": count})], count)]

        return self._insist(attempt)

    def _insist(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + 120
        while True:
            try:
                return attempt()
            except OSError as error:
                if time.monotonic() > deadline:
                    sys.exit(f"NATS does not answer: {error}")
                self._disconnect()
                time.sleep(0.2)

    def _disconnect(self) -> None:
        if self._socket:
            self._replies.close()
            self._socket.close()
        self._socket = None

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", random.choice(self._ports)), timeout=3)
        self._inbox, self._replies = f"_INBOX.{uuid.uuid4().hex}", connection.makefile("rb")
        hello = json.dumps({"verbose": False, "headers": True, "no_responders": True})
        connection.sendall(f"CONNECT {hello}\r\nSUB {self._inbox} 1\r\n".encode())
        return connection

    def _exchange(self, requests: list[tuple[str, str, Json | None]], expected: int) -> list[bytes]:
        def frame(subject: str, identity: str, body: Json | None) -> str:
            head = "NATS/1.0\r\n" + (f"Nats-Msg-Id: {identity}\r\n" if identity else "") + "\r\n"
            text = head + ("" if body is None else json.dumps(body))
            return f"HPUB {subject} {self._inbox} {len(head)} {len(text)}\r\n{text}\r\n"

        self._socket = self._socket or self._connect()
        self._socket.sendall("".join(frame(*request) for request in requests).encode())
        payloads: list[bytes] = []
        while len(payloads) < expected:
            match self._replies.readline().split():
                case [b"MSG", *_, length]:
                    payloads.append(self._replies.read(int(length) + 2))
                case [b"HMSG", *_, head, length]:
                    payloads.append(self._replies.read(int(length) + 2)[int(head) :])
                case [b"PING"]:
                    self._socket.sendall(b"PONG\r\n")
                case []:
                    raise ConnectionError("the server has gone")
        return payloads


def answer(payload: bytes) -> Json:
    reply: Json = json.loads(payload) if payload.strip() else {"error": "nobody answers"}
    if "error" in reply:
        raise ConnectionError(reply["error"])
    return reply
