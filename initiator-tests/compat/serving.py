"""What a program shows while it serves. The release goes first, and today's takes over its folder."""

import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from builds import Broken, run
from host import Host

NQN = "nqn.2026-12.org.example:compat"
REQUESTS: dict[str, object] = {
    "status": "status",
    "reload": {"reload": {"dry_run": False, "force": False}},
    "dry run": {"reload": {"dry_run": True, "force": False}},
    "drain": {"drain": {"listeners": [], "timeout": {"secs": 1, "nanos": 0}, "undo": True}},
    "confirm": {"confirm": {"nqn": NQN, "nsid": 1}},
    "a wrong confirm": {"confirm": {"nqn": NQN, "nsid": 99}},
}
CLIENT_COMMANDS = ["status", "status --json", "top -n 1 -d 0.05", "reload --dry-run", "reload", "drain", "drain --undo"]


def free_ports() -> list[int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return [one.getsockname()[1], other.getsockname()[1]]


def fields(value: object, path: str) -> Iterator[str]:
    """A null tells nothing of its field's type."""
    yield f"{path} exists"
    if value is not None:
        yield f"{path} is {type(value).__name__}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")


def ask(admin_socket: Path, request: object) -> Any:
    with socket.socket(socket.AF_UNIX) as stream:
        stream.settimeout(30)
        stream.connect(str(admin_socket))
        stream.sendall(json.dumps(request).encode() + b"\n")
        return json.load(stream.makefile())


def metrics(port: int) -> Iterator[str]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    yield from (f"{name} is a {kind}" for name, kind in re.findall(r"(?m)^# TYPE (\S+) (\S+)", page))
    for name, labels in re.findall(r"(?m)^(\w+)(?:\{(.*)\})? ", page):
        pairs = re.findall(r'(\w+)="(.*?)"', labels)
        # Exactly these, since one more label splits a series.
        yield f"{name} has the labels {sorted(label for label, _ in pairs)}"
        yield from (f"{name} has {label}={value}" for label, value in pairs if label not in ("version", "cntlid"))


@contextmanager
def serving(program: Path, admin_socket: Path, *arguments: str | Path) -> Iterator[None]:
    log = admin_socket.parent.with_suffix(".log")
    with log.open("w") as errors:
        target = subprocess.Popen([program, "serve", *arguments], stdout=errors, stderr=errors)
    try:
        deadline = time.monotonic() + 30
        while not is_ready(admin_socket):
            if target.poll() is not None or time.monotonic() > deadline:
                raise Broken(f"{program} does not serve:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        target.terminate()
        try:
            target.wait(30)
        finally:
            target.kill()


def is_ready(admin_socket: Path) -> bool:
    try:
        status = ask(admin_socket, "status")["status"]
    except OSError:
        return False
    return bool(status["listeners"][0]["state"] == "listening" and status["subsystems"][0]["namespaces"][0]["state"] == "ok")


class Site:
    """One folder with two targets' files: one that has a configuration file, and one that has none."""

    def __init__(self, folder: Path, released: Path) -> None:
        self.folder, self.released = folder, released
        self.port, self.metrics_port = free_ports()
        self.config = folder / "nvmeofd.yaml"
        self.config.write_text(f"""
            listen: [{{address: 127.0.0.1, port: {self.port}, transport: tcp}}]
            metrics: {{listen: "127.0.0.1:{self.metrics_port}"}}
            state_dir: state
            subsystems:
              - nqn: {NQN}
                hosts: any
                namespaces: [{{id: 1, path: disk.img, size: 8MiB}}]
        """)

    def visit(self, program: Path, admin_socket: Path) -> tuple[Host, set[str]]:
        nqn = ask(admin_socket, "status")["status"]["subsystems"][0]["nqn"]
        host = Host(self.port, nqn)
        if program == self.released:
            host.leave_traces()
        return host, {f"{admin_socket.parent.name}: {name} is {value}" for name, value in {"NQN": nqn, **host.sight()}.items()}

    def observe(self, program: Path) -> dict[str, set[str]]:
        # It exits with 1 on a machine that cannot serve RDMA.
        doctor = subprocess.run([program, "doctor", "--json"], capture_output=True, text=True).stdout
        shown = set(fields(json.loads(doctor), "doctor --json: "))

        admin_socket = self.folder / "state/admin.sock"
        with serving(program, admin_socket, "--config", self.config):
            host, stored = self.visit(program, admin_socket)
            with closing(host):
                status = json.loads(run(program, "status", "--json", "--socket", admin_socket))
                shown.update(fields(status, "status --json: "))
                for name, request in REQUESTS.items():
                    shown.update(fields(ask(admin_socket, request), f"the answer to {name}: "))
                page = set(metrics(self.metrics_port))
            client = set(self.use_released_client(admin_socket))

        admin_socket = self.folder / "quick/admin.sock"
        quick = f"--size 8MiB --transport tcp --listen 127.0.0.1:{self.port}".split()
        with serving(program, admin_socket, self.folder / "quick.img", "--state-dir", admin_socket.parent, *quick):
            host, more = self.visit(program, admin_socket)
            host.close()
        return {"JSON fields": shown, "metrics": page, "the released client": client, "stored state": stored | more}

    def use_released_client(self, admin_socket: Path) -> Iterator[str]:
        for command in [*CLIENT_COMMANDS, f"confirm {NQN} 1"]:
            run(self.released, *command.split(), "--socket", admin_socket)
            yield f"{command} succeeds"
