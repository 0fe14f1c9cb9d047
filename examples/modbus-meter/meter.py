#!/usr/bin/env python3
"""A simulated energy meter that speaks Modbus TCP. It needs only Python.

meter.py [PORT]
"""

import math
import socketserver
import struct
import sys
import time

READ_INPUT_REGISTERS = 4
ILLEGAL_FUNCTION = 1
ILLEGAL_ADDRESS = 2
STARTED = time.monotonic()


def registers() -> bytes:
    """The input registers of data/meter.csv. The voltage drifts, and the energy counter only rises."""
    seconds = time.monotonic() - STARTED
    volts = round(230 + 3 * math.sin(seconds / 10), 1)
    watts = 3600
    watt_hours = int(seconds * watts / 3600)
    return struct.pack(">fhI", volts, watts, watt_hours)


def answer(request: bytes) -> bytes:
    """The reply to a request, both without their header."""
    function = request[0]
    if function != READ_INPUT_REGISTERS or len(request) != 5:
        return bytes([function | 0x80, ILLEGAL_FUNCTION])
    first, count = struct.unpack(">HH", request[1:])
    data = registers()[2 * first : 2 * (first + count)]
    if len(data) != 2 * count:
        return bytes([function | 0x80, ILLEGAL_ADDRESS])
    return bytes([function, len(data)]) + data


class Connection(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        try:
            while len(header := self.rfile.read(7)) == 7:
                transaction, _, length, unit = struct.unpack(">HHHB", header)
                reply = answer(self.rfile.read(length - 1))
                self.wfile.write(struct.pack(">HHHB", transaction, 0, len(reply) + 1, unit) + reply)
        except ConnectionError:
            pass


class Meter(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 5020
    with Meter(("127.0.0.1", port), Connection) as meter:
        print(f"listening on port {meter.server_address[1]}", flush=True)
        meter.serve_forever()
