"""Measures calls and the start with 100 and 10,000 volumes, and fails if one passes its bound; see docs/sizing.md."""

import resource
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from pooled import Pooled
from scale import BUILD, ROUNDS, SPARE_FILES, rounded

COUNTS = (100, 10_000)
SAMPLES = 200
HOST = "nqn.2026-12.org.example:host"
BYTES = 1 << 20
MOST_GROWTH, MOST_START_SECONDS = 2, 5
START = "start (s)"


def fill(target: Pooled, count: int) -> None:
    def make(number: int) -> None:
        target.call("POST", "volumes", name=f"volume-{number}", pool="a", bytes=BYTES)
        target.call("POST", f"volumes/volume-{number}/grant", host=f"{HOST}{number}")

    with target.serving(), ThreadPoolExecutor(16) as callers:
        list(callers.map(make, range(count)))


def start_seconds(target: Pooled) -> float:
    with target.serving() as seconds:
        page = {"next": "0~00000000-0000-0000-0000-000000000000"}
        while page["next"]:
            page = reply = target.call("GET", f"volumes?limit=1000&after={page['next']}")
            for volume in reply["volumes"]:
                if volume["problem"]:
                    raise SystemExit(f"{volume['name']} is not served: {volume['problem']}")
        return seconds


def time_calls(targets: list[Pooled]) -> list[dict[str, list[float]]]:
    """In turns, since the disk's syncs vary more over time than between the two."""
    calls: dict[str, tuple[str, str, dict[str, object]]] = {
        "create": ("POST", "volumes", {"name": "new", "pool": "a", "bytes": BYTES}),
        "grant": ("POST", "volumes/new/grant", {"host": HOST}),
        "show": ("GET", "volumes/new", {}),
        "list a page of 100": ("GET", "volumes", {}),
        "grow": ("POST", "volumes/new/grow", {"bytes": 2 * BYTES}),
        "revoke": ("POST", "volumes/new/revoke", {"host": HOST}),
        "delete": ("DELETE", "volumes/new", {}),
    }
    times: list[dict[str, list[float]]] = [defaultdict(list) for _ in targets]
    for _ in range(SAMPLES):
        for target, own in zip(targets, times):
            for name, (method, path, body) in calls.items():
                begun = time.monotonic()
                target.call(method, path, **body)
                own[f"{name} (ms)"].append(1000 * (time.monotonic() - begun))
    return times


def main() -> None:
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < COUNTS[-1] + SPARE_FILES:
        raise SystemExit(f"a hard limit of {limit:,} open files is too low; raise `ulimit -Hn`")
    with tempfile.TemporaryDirectory(dir=BUILD) as few, tempfile.TemporaryDirectory(dir=BUILD) as many:
        targets = [Pooled(Path(folder), {"a": Path("a")}) for folder in (few, many)]
        for target, count in zip(targets, COUNTS):
            fill(target, count)
        with targets[0].serving(), targets[1].serving():
            times = time_calls(targets)
        for target, own in zip(targets, times):
            own[START] = [start_seconds(target) for _ in range(ROUNDS)]
    print(f"\n| | {COUNTS[0]:,} volumes | {COUNTS[1]:,} volumes | growth |\n|---|--:|--:|--:|")
    missed = []
    for row in times[0]:
        small, large = (median(own[row]) for own in times)
        print(f"| {row} | {rounded(small)} | {rounded(large)} | {large / small:.1f} |")
        if large > (MOST_START_SECONDS if row == START else MOST_GROWTH * small):
            missed.append(f"{row} is over its bound")
    if missed:
        raise SystemExit("\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
