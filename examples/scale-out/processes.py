"""The servers of the example, on free loopback ports."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parent


def until(what: str, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not is_done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Process:
    """A program that can be killed and started again. Its figures are those of all its lives."""

    def __init__(self, command: list[str], log: Path, variables: dict[str, str] | None = None) -> None:
        self._command, self._log, self._environment = command, log, os.environ | (variables or {})
        self._child: subprocess.Popen[bytes] | None = None
        self.cpu_seconds = 0.0
        self.peak_mib = 0.0

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(self._command, cwd=EXAMPLE, env=self._environment, stdout=log, stderr=log)

    def check(self) -> None:
        if self._child and self._child.poll() is not None:
            sys.exit(f"{self._log.stem} ended:\n{self._log.read_text(errors='replace')[-2000:]}")

    def kill(self) -> None:
        child, self._child = self._child, None
        if child is None or child.poll() is not None:
            return
        # Only Linux tells. The peak in `wait4` would count what the child had of this program before its own began.
        status = Path(f"/proc/{child.pid}/status")
        if status.exists():
            self.peak_mib = max(self.peak_mib, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024)
        child.kill()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        self.cpu_seconds += usage.ru_utime + usage.ru_stime


def nats_cluster(home: Path, partitions: int) -> tuple[dict[str, Process], list[int]]:
    """Three servers by name, not yet started, and their ports."""
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        sys.exit("nats-server is not installed; on Debian, run `apt-get install nats-server`")
    ports = free_ports(6)
    servers = {}
    for number, (port, peer_port) in enumerate(zip(ports[:3], ports[3:], strict=True), start=1):
        name = f"nats{number}"
        routes = [f"nats://127.0.0.1:{peer}" for peer in ports[3:]]
        settings = {
            "server_name": name,
            "listen": f"127.0.0.1:{port}",
            "jetstream": {"store_dir": str(home / name)},
            "cluster": {"name": "fleet", "listen": f"127.0.0.1:{peer_port}", "routes": routes},
            "mappings": {"readings.*": "fleet.{{partition(" + str(partitions) + ",1)}}.{{wildcard(1)}}"},
        }
        (home / f"{name}.conf").write_text(json.dumps(settings, indent=2) + "\n")
        servers[name] = Process([program, "-c", str(home / f"{name}.conf")], home / f"{name}.log")
    return servers, ports[:3]


class Brooklet(Process):
    def __init__(self, binary: Path, home: Path, share: str, variables: dict[str, str]) -> None:
        name, address = f"brooklet-{share.replace('/', '-of-')}", f"127.0.0.1:{free_ports(1)[0]}"
        command = [str(binary), "serve", "--partition", share, "--data", str(home / name), "--http", address]
        super().__init__([*command, "--mqtt-listen", "127.0.0.1:0"], home / f"{name}.log", variables)
        self.share, self.url = share, f"http://{address}"

    def call(self, path: str, body: Any = None) -> Any:
        """`None` where it does not answer, or refuses."""
        self.check()
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
                text = reply.read().decode()
        except OSError:
            return None
        return json.loads(text) if text.startswith(("{", "[")) else text
