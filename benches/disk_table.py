"""Loads a mutable stream on disk, joins and queries it, and checks its answers and the server's memory.

Usage: python3 benches/disk_table.py target/release/brooklet [--rows 5000000] [--shuffled]
"""

import argparse
import json
import math
import random
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Json, Server, compact, file_action, until

BOUND_MIB = 100
PER_MAKER = 5


def part(number: int) -> Json:
    return {
        "id": number,
        "name": f"part {number:08}",
        "maker": f"m{number // PER_MAKER:07}",
        "price": number % 997,
    }


def peak_mib(server: Server) -> float:
    """The most that the process has ever held, as the kernel counts it."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def require(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        sys.exit(f"{what}: wanted {wanted}, found {found}")


@contextmanager
def measured(server: Server, what: str, count: int) -> Iterator[None]:
    cpu, start = server.cpu_seconds(), time.monotonic()
    yield
    cost, seconds, peak = (
        (server.cpu_seconds() - cpu) * 1e6 / count,
        time.monotonic() - start,
        peak_mib(server),
    )
    print(
        f"{what:24} {count:>9} rows {seconds:7.1f} s {cost:7.2f} µs of CPU a row   peak {peak:5.1f} MiB",
        flush=True,
    )
    if peak > BOUND_MIB:
        sys.exit(f"the server held more than {BOUND_MIB} MiB")


def declare(server: Server, name: str, rows: Iterable[Json]) -> None:
    path = server.home / f"{name}.lines"
    with path.open("w") as lines:
        lines.writelines(compact(row) + "\n" for row in rows)
    server.file_stream(name, path)


def run(server: Server, name: str, sql: str, action: Json) -> None:
    server.rule(name, sql, action)
    until(
        lambda: server.status(name)["status"] != "running",
        f"rule {name} to end",
        seconds=3600,
    )
    require(server.status(name)["message"], "done", f"rule {name}")


def join(server: Server, column: str, keys: list[object], wanted: Iterable[int]) -> None:
    """Joins on one column, and checks every row that comes out."""
    name, output = f"by_{column}", server.home / f"by_{column}.out"
    declare(server, name, ({"k": key} for key in keys))
    with measured(server, f"join by {column}", len(keys)):
        run(
            server,
            name,
            f"SELECT p.* FROM {name} JOIN parts p ON {name}.k = p.{column}",
            file_action(output),
        )
    with output.open() as lines:
        for line, number in zip(lines, wanted, strict=True):
            require(json.loads(line), part(number), f"the join by {column}")


def query(server: Server, what: str, rows: int, sql: str, wanted: list[Json]) -> None:
    with measured(server, what, rows):
        require(server.sql(sql)["rows"], wanted, sql)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000, help="a multiple of 5")
    parser.add_argument("--shuffled", action="store_true", help="load the rows in scattered order")
    options = parser.parse_args()
    rows, chance = options.rows, random.Random(1)
    step = next(it for it in range(int(rows * 0.618), rows) if math.gcd(it, rows) == 1) if options.shuffled else 1

    with Server(options.binary) as server:
        columns = "id uint64, name string, maker string, price uint32, INDEX by_maker (maker)"
        server.sql(f"CREATE MUTABLE STREAM parts ({columns}) PRIMARY KEY id SETTINGS storage = 'disk'")
        declare(server, "feed", (part(position * step % rows) for position in range(rows)))
        with measured(server, "load", rows):
            run(server, "load", "SELECT * FROM feed", {"memory": {"topic": "parts"}})

        # One key in eleven is absent.
        numbers = [chance.randrange(rows + rows // 10) for _ in range(rows // 25)]
        join(server, "id", list(numbers), (number for number in numbers if number < rows))
        firsts = [chance.randrange(rows // PER_MAKER) * PER_MAKER for _ in range(rows // 100)]
        members = (first + member for first in firsts for member in range(PER_MAKER))
        join(server, "maker", [part(first)["maker"] for first in firsts], members)

        totals = "SELECT count(*) AS n, sum(id) AS ids FROM parts"
        query(
            server,
            "count and sum",
            rows,
            totals,
            [{"n": rows, "ids": rows * (rows - 1) // 2}],
        )
        query(
            server,
            "ORDER BY with LIMIT",
            rows,
            "SELECT * FROM parts ORDER BY name DESC LIMIT 1",
            [part(rows - 1)],
        )
        require(
            server.sql("SELECT * FROM parts LIMIT 2")["rows"],
            [part(0), part(1)],
            "LIMIT",
        )

        server.sql("DELETE FROM parts WHERE id = 0")
        server.kill()
        start = time.monotonic()
        server.start()
        print(f"listening {time.monotonic() - start:.2f} s after kill -9")
        query(
            server,
            "count after kill -9",
            rows,
            totals,
            [{"n": rows - 1, "ids": rows * (rows - 1) // 2}],
        )
        size = sum(path.stat().st_size for path in server.data.glob("store/table-*"))
        print(f"the file has {size / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
