"""Measures how long a host waits when a target of a group fails or is drained; see docs/group.md."""

import json
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from crowd import NQN, PATIENCE_SECONDS, Controller, run_all
from scale import BUILD, ROUNDS, free_ports

CLUSTER = Path(__file__).resolve().parents[1] / "lab/ceph"
COUNTS = (2, 64)
RETRY_SECONDS = 0.002


def until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit("the group does not settle")
        time.sleep(0.1)


class Member:
    def __init__(self, folder: Path, group: str, name: str, count: int) -> None:
        [self.port], self.state = free_ports(1), folder / f"{group}-{name}"
        namespaces = [{"id": nsid, "rbd": f"rbd/{group}-{nsid}", "size": "1GiB"} for nsid in range(1, count + 1)]
        config = {
            "state_dir": str(self.state),
            "ceph": {"config": str(folder / "ceph/ceph.conf"), "group": f"rbd/{group}", "name": name},
            "listen": [{"address": "127.0.0.1", "port": self.port, "transport": "tcp"}],
            "subsystems": [{"nqn": NQN, "hosts": "any", "namespaces": namespaces}],
        }
        file = self.state.with_suffix(".yaml")
        file.write_text(json.dumps(config))
        self.process = subprocess.Popen([BUILD / "nvmeofd", "serve", "--config", file], stderr=subprocess.DEVNULL)

    def admin(self, *words: str) -> bytes:
        return subprocess.run([str(BUILD / "nvmeofd"), *words, "--socket", str(self.state)], capture_output=True).stdout

    def owned(self) -> int:
        subsystems = json.loads(self.admin("status", "--json") or "{}").get("subsystems", [])
        return sum(namespace["state"] == "ok" for own in subsystems for namespace in own["namespaces"])

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def writing(members: list[Member], count: int) -> Iterator[list[list[float]]]:
    """One host writes to each namespace in turn, on each path. Yields the times at which each namespace took a write."""
    times: list[list[float]] = [[] for _ in range(count)]
    has_ended = threading.Event()

    def write(port: int) -> None:
        host = Controller(0, port)
        run_all([host.connect(1)])
        while not has_ended.wait(RETRY_SECONDS):
            for nsid, own in enumerate(times, 1):
                if not run_all([host.write(nsid, 0)]):
                    own.append(time.monotonic())

    for member in members:
        threading.Thread(target=write, args=[member.port], daemon=True).start()
    try:
        yield times
    finally:
        has_ended.set()


EVENTS: dict[str, Callable[[Member], object]] = {
    "kill": lambda member: member.process.kill(),
    "freeze": lambda member: member.process.send_signal(signal.SIGSTOP),
    "drain": lambda member: member.admin("drain"),
    "SIGTERM": lambda member: member.process.terminate(),
}


def longest_wait(folder: Path, group: str, count: int, event: Callable[[Member], object]) -> float:
    with ExitStack() as stack:
        members = [Member(folder, group, name, count) for name in "ab"]
        for member in members:
            stack.callback(member.end)
        until(lambda: all(member.owned() == count // 2 for member in members))
        times = stack.enter_context(writing(members, count))
        until(lambda: all(times))
        began = time.monotonic()
        event(members[0])
        until(lambda: members[1].owned() == count)
        moved = time.monotonic()
        until(lambda: all(own[-1] > moved for own in times))
        return max(later - earlier for own in map(sorted, times) for earlier, later in zip(own, own[1:]) if later > began)


def main() -> None:
    print(f"| namespaces | {' | '.join(EVENTS)} |\n|--:|{'--:|' * len(EVENTS)}")
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        subprocess.run([CLUSTER, "start", f"{name}/ceph"], check=True)
        try:
            for count in COUNTS:
                rounds = [[longest_wait(Path(name), f"{word}{count}-{n}", count, EVENTS[word]) for n in range(ROUNDS)] for word in EVENTS]
                print(f"| {count} | {' | '.join(f'{median(own):.2f} ({max(own):.2f})' for own in rounds)} |", flush=True)
        finally:
            subprocess.run([CLUSTER, "stop", f"{name}/ceph"], check=True)


if __name__ == "__main__":
    main()
