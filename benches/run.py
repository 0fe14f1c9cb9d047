"""Builds the release and runs every benchmark, or those that are named: `python3 benches/run.py [NAME...]`."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
BENCHMARKS = [
    "devices",
    "cost",
    "cliffs",
    "growth",
    "latency",
    "cores",
    "interval_join",
    "dictionaries",
    "disk_table",
    "durability",
    "flash",
    "history",
    "soak",
]


def main(names: list[str]) -> int:
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"the benchmarks are {', '.join(BENCHMARKS)}")
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=FOLDER.parent, check=True)
    failed = []
    for name in names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, str(FOLDER / f"{name}.py"), str(FOLDER.parent / "target/release/brooklet")]
        if subprocess.run(command, check=False).returncode != 0:
            failed.append(name)
    if failed:
        print(f"\nfailed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
