"""Plants one bug at a time in a copy of the source, and reports which the simulation catches.

With an argument, it plants only those whose list is named so, or whose description contains it.
The lists are in planted/, one for each crate. A bug has the keys of `Bug`.
"""

import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

SEEDS = 2000
PATIENCE_SECONDS = 600
COPY = Path("build/planted")
# These say that something is stuck, and not which promise was broken.
HANGS = ("never completed", "never ended")


@dataclass
class Bug:
    what: str
    file: str
    # The code as it is, with white space free, and what takes its place.
    sound: str
    bug: str
    # Words of the assertion that must catch it.
    promise: str = ""
    # Which one to run: engine, catalog, volumes or group.
    simulation: str = "engine"


def chosen_bugs(words: str) -> list[Bug]:
    lists = {
        path.stem: [Bug(**keys) for keys in tomllib.loads(path.read_text())["bug"]]
        for path in sorted(Path(__file__).with_suffix("").glob("*.toml"))
    }
    return lists.get(words) or [bug for bugs in lists.values() for bug in bugs if words in bug.what]


def copy_source() -> None:
    """Leaves unchanged files alone, so that cargo does not build them again."""
    for name in subprocess.check_output(["git", "ls-files"], text=True).splitlines():
        content, copy = Path(name).read_bytes(), COPY / name
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def planted_in(source: str, bug: Bug) -> str:
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", bug.sound)))
    planted, count = re.subn(pattern, lambda _: bug.bug, source, count=1)
    assert count == 1, f"the code for '{bug.what}' has changed"
    return planted


def first_failure(simulation: str) -> str | None:
    # In the checkout's own build folder, cargo would later take a planted bug for a fresh build.
    command = ["cargo", "build", "-q", "-p", "simulation", "--example", "soak", "--target-dir", "build"]
    built = subprocess.run(command, cwd=COPY, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    command = [str(COPY / "build/debug/examples/soak"), str(SEEDS), "0", simulation]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        return "the run never ended"
    return None if run.returncode == 0 else (run.stdout or run.stderr).partition("\n")[0]


def is_caught(bug: Bug) -> bool:
    path = COPY / bug.file
    source = path.read_text()
    path.write_text(planted_in(source, bug))
    failure = first_failure(bug.simulation)
    path.write_text(source)
    if failure is None:
        verdict = "MISSED"
    elif any(words in failure for words in HANGS):
        verdict = f"MISSED, but for a hang: {failure}"
    elif not failure.startswith("seed") or bug.promise not in failure:
        verdict = f"MISSED, but for another failure: {failure}"
    else:
        verdict = failure
    print(f"{bug.what}: {verdict[:160]}", flush=True)
    return verdict == failure


def main() -> None:
    bugs = chosen_bugs(" ".join(sys.argv[1:]))
    assert bugs, "no bug has that description"
    copy_source()
    for bug in bugs:
        planted_in(Path(bug.file).read_text(), bug)
    for simulation in {bug.simulation for bug in bugs}:
        failure = first_failure(simulation)
        assert failure is None, f"without a planted bug, {failure}"
    caught = sum(map(is_caught, bugs))
    print(f"{caught} of {len(bugs)} planted bugs were caught within {SEEDS} seeds")
    sys.exit(caught < len(bugs))


if __name__ == "__main__":
    main()
