"""What the benchmarks share: a server to drive from outside, its CPU time and memory, and the floor.

Machines differ, so costs are given in floors: multiples of the CPU time per event of `floor/`, a
filter written by hand for one schema. Other load only adds time, so take the best of several runs.
"""

import json
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

Json = dict[str, Any]
START_MS = 1_700_000_000_000


def compact(row: Json) -> str:
    return json.dumps(row, separators=(",", ":"))


def readings(count: int, devices: int = 100_000) -> Iterator[Json]:
    """Sensor rows of about 100 bytes, one a millisecond. The floor is timed on these."""
    chance = random.Random(1)
    for seq in range(count):
        yield {
            "deviceId": f"d{chance.randrange(devices):06}",
            "ts": START_MS + seq,
            "temperature": round(chance.uniform(20, 40), 2),
            "humidity": round(chance.uniform(30, 70), 1),
            "status": "ok",
            "seq": seq,
        }


def floor_us(events: int = 500_000, runs: int = 9) -> float:
    """The floor's CPU microseconds an event."""
    target = Path(tempfile.gettempdir()) / "brooklet-floor"
    manifest = Path(__file__).resolve().parent / "floor/Cargo.toml"
    build = ["cargo", "build", "-q", "--release", "--locked"]
    subprocess.run([*build, "--manifest-path", manifest, "--target-dir", target], check=True)

    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    costs = []
    with tempfile.TemporaryFile("w+") as lines, tempfile.TemporaryFile() as output:
        lines.writelines(compact(row) + "\n" for row in readings(events))
        for _ in range(runs):
            lines.seek(0)
            before = children_cpu()
            subprocess.run([target / "release/floor"], stdin=lines, stdout=output, check=True)
            costs.append((children_cpu() - before) * 1e6 / events)
    return min(costs)


def until(done: Callable[[], bool], what: str, seconds: float = 600, every: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(every)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server(ExitStack):
    """A Brooklet with empty folders, on free loopback ports. Leaving the `with` block ends it."""

    def __init__(self, binary: Path, env: dict[str, str] | None = None) -> None:
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.data, self.rules = self.home / "data", self.home / "rules"
        self.rules.mkdir()
        self.http_port, self.mqtt_port = free_port(), free_port()
        self._command = [str(binary.resolve()), "serve", "--data", str(self.data), "--rules", str(self.rules)]
        self._command += ["--http", f"127.0.0.1:{self.http_port}", "--mqtt-listen", f"127.0.0.1:{self.mqtt_port}"]
        # The benchmarks keep their input and output files in the temporary folder.
        self._env = os.environ | {"BROOKLET_FILE_ROOTS": tempfile.gettempdir()} | (env or {})
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        """Starts it again after `kill`, with the same folders and ports."""
        log = self.home / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(self._command, cwd=self.home, env=self._env, stdout=output, stderr=output)
        self.callback(self.kill)

        def is_listening() -> bool:
            if self.process.poll() is not None:
                sys.exit(f"the server ended:\n{log.read_text(errors='replace')[-2000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.http_port)) == 0

        until(is_listening, "the server to listen", every=0.01)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, call: str, body: Any = None) -> Any:
        """Makes a REST call such as `GET /rules`. A refusal ends the benchmark."""
        method, path = call.split(" ", 1)
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.http_port}{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
        try:
            with self._opener.open(request, timeout=600) as reply:
                text = reply.read().decode()
        except urllib.error.HTTPError as refusal:
            sys.exit(f"{call}: {refusal.code} {refusal.read().decode()}")
        return json.loads(text) if text.startswith(("{", "[")) else text

    def sql(self, text: str) -> Any:
        return self.call("POST /sql", {"sql": text})

    def file_stream(self, name: str, path: Path, options: str = "") -> None:
        """Declares a stream of the JSON lines in a file of the temporary folder."""
        self.call(f"PUT /metadata/sources/file/confKeys/{name}", {"fileType": "lines", "path": str(path.parent)})
        self.sql(f'CREATE STREAM {name} () WITH (TYPE="file", CONF_KEY="{name}", DATASOURCE="{path.name}"{options})')

    def rule(self, name: str, sql: str, action: Json, **options: Any) -> None:
        given = {option: value for option, value in options.items() if value is not None}
        self.call("POST /rules", {"id": name, "sql": sql, "actions": [action], "options": given})

    def status(self, rule: str) -> Json:
        return dict(self.call(f"GET /rules/{rule}/status"))

    def cpu_seconds(self) -> float:
        # Linux's id for another process's CPU clock, which is finer than the ticks in /proc.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def rss_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def file_action(path: Path) -> Json:
    """A sink that writes each row as a line of one file."""
    return {"file": {"path": str(path), "sendSingle": True, "rollingCount": 10**9, "rollingNamePattern": "none"}}
