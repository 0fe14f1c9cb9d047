"""Packs a sample with cbor2 or msgpack, and checks Brooklet's packing of the same sample.

Usage: packed.py cbor|msgpack HEX. It prints its own packing in hex, and fails if HEX holds anything else.
"""

import importlib
import sys
from datetime import UTC, datetime
from typing import Any

SAMPLE: dict[str, Any] = {
    "bytes": b"\x00\xff",
    "flags": [True, False, None],
    "floats": [1.5, 0.1, 65504.0, -1e300],
    "integers": [0, 23, 24, -1, -33, 256, 65536, 2**32, 2**53 + 1, -(2**63), 2**64 - 1],
    "long": list(range(300)),
    "nested": {"empty": {}, "text": "é€😀" * 40},
    "times": [
        datetime(2024, 2, 29, 12, 34, 56, tzinfo=UTC),
        datetime(2024, 2, 29, 12, 34, 56, 789001, tzinfo=UTC),
        datetime(1969, 12, 31, 23, 59, 58, 500000, tzinfo=UTC),
    ],
}


def main(name: str, theirs: bytes) -> None:
    if name == "cbor":
        cbor2 = importlib.import_module("cbor2")
        read = cbor2.loads(theirs)
        # The second has the shortest floats, and times as numbers.
        packings = [cbor2.dumps(SAMPLE), cbor2.dumps(SAMPLE, canonical=True, datetime_as_timestamp=True)]
    else:
        msgpack = importlib.import_module("msgpack")
        read = msgpack.unpackb(theirs, timestamp=3)
        packings = [msgpack.packb(SAMPLE, datetime=True)]
    if repr(read) != repr(SAMPLE):
        sys.exit(f"read {read!r}")
    for packing in packings:
        print(packing.hex())


if __name__ == "__main__":
    main(sys.argv[1], bytes.fromhex(sys.argv[2]))
