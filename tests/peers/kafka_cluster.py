"""librdkafka's mock cluster, with librdkafka's own producer and consumer.

Each line of standard input is a JSON list, with a method of `Cluster` and its arguments. Each is answered by a line.

The mock has neither TLS nor SASL, so `secure` puts a front before it that has. librdkafka's clients then go through
that front too, which shows that it behaves as a broker does.
"""

import base64
import ctypes
import hashlib
import hmac
import json
import os
import socket
import ssl
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from select import select

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

USER = "gate,way="
PASSWORD = "s3cret p@ss"
SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
UNSUPPORTED_MECHANISM, UNSUPPORTED_VERSION, AUTHENTICATION_FAILED = 33, 35, 58


def receive(connection):
    def exactly(count):
        data = b""
        while len(data) < count:
            more = connection.recv(count - len(data))
            if not more:
                raise ConnectionError
            data += more
        return data

    (length,) = struct.unpack(">i", exactly(4))
    if not 0 < length < 1 << 16:
        raise ConnectionError
    return exactly(length)


def send(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)


def plain_login(message):
    if message == f"\0{USER}\0{PASSWORD}":
        yield "", True


def scram_login(first, digest):
    introduction = first.removeprefix("n,,")
    fields = dict(field.split("=", 1) for field in introduction.split(","))
    salt = os.urandom(16)
    challenge = f"r={fields['r']}{os.urandom(8).hex()},s={base64.b64encode(salt).decode()},i=4096"
    final = yield challenge, False

    unsigned, proof = final.rsplit(",p=", 1)
    transcript = f"{introduction},{challenge},{unsigned}".encode()
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, 4096)
    client_key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), transcript, digest)
    is_user = fields["n"].replace("=2C", ",").replace("=3D", "=") == USER
    if is_user and base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature, strict=True)):
        answer = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
        yield f"v={base64.b64encode(answer).decode()}", True


class Front:
    """Ends TLS and takes a login, and then passes bytes on to one broker."""

    def __init__(self, broker_port, mechanism, tls):
        self.broker_port = broker_port
        self.mechanism = mechanism
        self.tls = tls
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            threading.Thread(target=self.serve, args=self.listener.accept()[:1], daemon=True).start()

    def serve(self, client):
        with (
            suppress(OSError),
            self.tls.wrap_socket(client, server_side=True) as secured,
            socket.create_connection(("127.0.0.1", self.broker_port)) as broker,
        ):
            if self.log_in(secured, broker):
                other = {secured: broker, broker: secured}
                while data := (ready := select(other, [], [])[0][0]).recv(1 << 20):
                    other[ready].sendall(data)

    def log_in(self, client, broker):
        login = None
        while True:
            request = receive(client)
            key, version, correlation, name_length = struct.unpack(">hh4sh", request[:10])
            body = request[10 + max(name_length, 0) :]
            if key == API_VERSIONS and version > 0:
                send(client, correlation + struct.pack(">hihhh", UNSUPPORTED_VERSION, 1, API_VERSIONS, 0, 0))
            elif key == API_VERSIONS:
                send(broker, request)
                known = receive(broker)[10:]
                known += struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 1)
                send(client, correlation + struct.pack(">hi", 0, len(known) // 6) + known)
            elif key == SASL_HANDSHAKE:
                offer = self.mechanism.encode()
                error = 0 if body[2:] == offer else UNSUPPORTED_MECHANISM
                send(client, correlation + struct.pack(">hih", error, 1, len(offer)) + offer)
            elif key == SASL_AUTHENTICATE:
                message = body[4:].decode()
                error, answer, is_done = AUTHENTICATION_FAILED, "", True
                with suppress(StopIteration):
                    answer, is_done = login.send(message) if login else next(login := self.begin(message))
                    error = 0
                lifetime = bytes(8 * version)
                send(client, correlation + struct.pack(">hhi", error, -1, len(answer)) + answer.encode() + lifetime)
                if is_done:
                    return error == 0
            else:
                return False

    def begin(self, message):
        return plain_login(message) if self.mechanism == "PLAIN" else scram_login(message, f"sha{self.mechanism[-3:]}")


class Cluster:
    """Brokers are numbered from 1."""

    def __init__(self, broker_count):
        (library,) = (Path(confluent_kafka.__file__).parent.parent / "confluent_kafka.libs").glob("librdkafka*")
        self.library = ctypes.CDLL(str(library))
        self.library.rd_kafka_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        self.library.rd_kafka_conf_new.restype = ctypes.c_void_p
        quiet = ctypes.c_void_p(self.library.rd_kafka_conf_new())
        self.library.rd_kafka_conf_set(quiet, b"log_level", b"0", None, 0)
        owner = ctypes.c_void_p(self.library.rd_kafka_new(0, quiet, None, 0))
        self.handle = ctypes.c_void_p(self.library.rd_kafka_mock_cluster_new(owner, broker_count))
        self.settings = {"bootstrap.servers": self.mock("cluster_bootstraps").decode(), "log_level": 0}
        self.mock("group_initial_rebalance_delay_ms", 0)

    def mock(self, function, *arguments):
        """Calls `rd_kafka_mock_FUNCTION`."""
        encoded = [argument.encode() if isinstance(argument, str) else argument for argument in arguments]
        return getattr(self.library, f"rd_kafka_mock_{function}")(self.handle, *encoded)

    def brokers(self):
        return self.settings["bootstrap.servers"]

    def secure(self, mechanism, certificate, key):
        """For a cluster of one broker, which is then `localhost`."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        port = Front(int(self.brokers().rsplit(":")[1]), mechanism, tls).listener.getsockname()[1]
        self.mock("broker_set_host_port", 1, "localhost", port)
        self.settings |= {
            "bootstrap.servers": f"localhost:{port}",
            "broker.address.family": "v4",
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": certificate,
            "sasl.mechanism": mechanism,
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        }

    def produce(self, topic, records, compression="none"):
        """Each record has the arguments of `Producer.produce`."""
        producer = Producer(self.settings | {"compression.type": compression, "partitioner": "murmur2_random"})
        for record in records:
            producer.produce(topic, **record)
        if producer.flush(30):
            raise TimeoutError

    def drop_before(self, topic, partition, offset):
        """As retention does."""
        self.mock("partition_delete_records", topic, partition, ctypes.c_int64(offset))

    def consumer(self, group):
        settings = {"group.id": group, "enable.auto.commit": False, "check.crcs": True, "fetch.wait.max.ms": 20}
        return Consumer(self.settings | settings | {"enable.partition.eof": True})

    def consume(self, topic, partition_count):
        """All that a topic holds."""
        consumer = self.consumer("peer")
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partition_count)])
        records = []
        unfinished = set(range(partition_count))
        while unfinished:
            record = consumer.poll(30)
            if record.error() is None:
                records.append(
                    {
                        "partition": record.partition(),
                        "key": record.key() and record.key().decode(),
                        "value": record.value().decode(),
                        "headers": {name: value.decode() for name, value in record.headers() or []},
                    }
                )
            elif record.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
            else:
                raise confluent_kafka.KafkaException(record.error())
        consumer.close()
        return records

    def committed(self, group, topic, partition_count):
        """How many records the group is past."""
        consumer = self.consumer(group)
        found = consumer.committed([TopicPartition(topic, partition) for partition in range(partition_count)], 30)
        consumer.close()
        return sum(max(partition.offset, 0) for partition in found)

    def join(self, group, topic):
        """Becomes a member that reads nothing, and says which partitions it was given."""
        self.member = Consumer(self.settings | {"group.id": group, "session.timeout.ms": 6000})
        self.member.subscribe([topic])
        while not self.member.assignment():
            self.member.poll(0.1)
        return [partition.partition for partition in self.member.assignment()]

    def leave(self):
        self.member.close()


def main():
    cluster = Cluster(int(sys.argv[1]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(cluster, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
