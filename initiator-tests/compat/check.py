"""Checks that today's program and crates keep all that each release offered.

Each surface is a set of facts. The release's must all still be true.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import builds
from builds import Broken, run
from described import command_line, yaml_keys
from rust_items import rust_items
from serving import Site


def compare(surface: str, released: Iterable[str], today: Iterable[str]) -> bool:
    promised = set(released)
    lost = sorted(promised - set(today)) if promised else ["(nothing was found to compare)"]
    print(f"{'FAILED' if lost else 'ok'}: {surface}, {len(promised)} facts", flush=True)
    for fact in lost:
        print(f"    no longer true: {fact}")
    return not lost


def succeeds(what: str, *command: str | Path, folder: Path) -> bool:
    run(*command, folder=folder)
    print(f"ok: {what}", flush=True)
    return True


def upgrade(released: Path, today: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), released)
        before, after = site.observe(released), site.observe(today)
    results = [compare(surface, before[surface], after[surface]) for surface in before]
    return all(results)


def attempt(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except (Broken, OSError, LookupError, ValueError) as error:
        print(f"FAILED: {type(error).__name__}: {error}", flush=True)
        return False


def keeps(commit: str) -> bool:
    print(f"Against {commit[:7]}:", flush=True)
    release, users = builds.extract(commit, "release"), builds.users(commit)
    released, today = builds.program(release, "--locked"), builds.program(users)
    checks: list[Callable[[], bool]] = [
        lambda: compare("the command line", command_line(released), command_line(today)),
        lambda: compare("YAML keys", *yaml_keys(released, today)),
        lambda: succeeds("the released example", today, "check", "--offline", "config/nvmeofd.yaml", folder=release),
        lambda: upgrade(released, today),
        lambda: succeeds("the released users build", "cargo", "build", "-q", "--workspace", "--all-targets", folder=users),
        lambda: compare("public Rust items", rust_items(release), rust_items(users)),
    ]
    results = [attempt(check) for check in checks]
    return all(results)


if __name__ == "__main__":
    kept = [attempt(partial(keeps, commit)) for commit in builds.releases()]
    sys.exit(0 if kept and all(kept) else 1)
