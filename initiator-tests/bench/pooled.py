"""A target with pools, and a client of its API."""

import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crowd import PATIENCE_SECONDS
from scale import BUILD, free_ports


class Pooled:
    """The program with its default settings, and a pool in each of these folders."""

    def __init__(self, folder: Path, pools: dict[str, Path]) -> None:
        self.folder, [self.port] = folder, free_ports(1)
        config = {
            "state_dir": "state",
            "listen": [{"address": "127.0.0.1", "port": self.port, "transport": "tcp"}],
            "pools": [{"name": name, "path": str(path), "overcommit": 1000} for name, path in pools.items()],
        }
        (folder / "pooled.yaml").write_text(json.dumps(config))

    @contextmanager
    def serving(self) -> Iterator[float]:
        """Yields the seconds that it took to start."""
        log, begun = self.folder / "log", time.monotonic()
        with log.open("wb") as output:
            process = subprocess.Popen([BUILD / "nvmeofd", "serve", "--config", "pooled.yaml"], cwd=self.folder, stderr=output)
        try:
            while "ready" not in log.read_text():
                if process.poll() is not None or time.monotonic() > begun + PATIENCE_SECONDS:
                    raise SystemExit(f"the target has ended, or is stuck:\n{log.read_text()[-2000:]}")
                time.sleep(0.005)
            yield time.monotonic() - begun
        finally:
            process.terminate()
            process.wait()

    def call(self, method: str, path: str, **body: object) -> Any:
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(self.folder / "state/api.sock"))
            connection.request(method, f"/v1/{path}", json.dumps(body) if body else None, {"content-type": "application/json"})
            reply = json.load(connection.getresponse())
        if reply.get("code") == "pending":
            return self.call(method, path, **body)
        if "code" in reply:
            raise SystemExit(f"{method} {path}: {reply['cause']}; {reply['cure']}")
        return reply
