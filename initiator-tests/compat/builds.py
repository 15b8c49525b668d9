"""Builds a release, today's program, and the release's outside users against today's crates."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/compat"
# All trees share one folder, so that the dependencies are built once.
CARGO_FOLDER = FOLDER / "cargo"
CARGO_SETTINGS = {"CARGO_TARGET_DIR": str(CARGO_FOLDER), "CARGO_PROFILE_DEV_OPT_LEVEL": "0", "CARGO_INCREMENTAL": "0"}
USERS = ["initiator-tests/simulation", "initiator-tests/wire", "target/config"]


class Broken(Exception):
    """Something that a check needs has failed."""


def run(*command: str | Path, folder: Path = ROOT) -> str:
    done = subprocess.run(command, cwd=folder, env=os.environ | CARGO_SETTINGS, capture_output=True, text=True)
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise Broken(f"`{words}` exited with {done.returncode}:\n{(done.stderr or done.stdout)[-4000:]}")
    return done.stdout


def releases() -> list[str]:
    lines = Path(__file__).with_name("releases").read_text().splitlines()
    return [line.split()[0] for line in lines if line and not line.startswith("#")]


def extract(commit: str, name: str) -> Path:
    tree = FOLDER / commit[:7] / name
    tree.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        raise Broken(f"this checkout lacks the released commit {commit}: run `git fetch --unshallow`, or clone anew")
    # Files get the commit's time, so Cargo does not build them again.
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    return tree


def users(commit: str) -> Path:
    """A workspace of the release's simulation and configuration tests, on today's crates.

    Cargo tells those crates from the release's own by their paths, since they are outside it.
    """
    tree = extract(commit, "users")
    manifest = (tree / "Cargo.toml").read_text().replace('path = "target/', f'path = "{ROOT}/target/')
    (tree / "Cargo.toml").write_text(re.sub(r"(?s)members = \[.*?\]", f"members = {USERS}", manifest, count=1))
    shutil.copy(ROOT / "Cargo.lock", tree)

    # Only the tests are left of this crate. It names the program so that this workspace can build it.
    tests = tree / "target/config"
    shutil.rmtree(tests / "src")
    manifest = (tests / "Cargo.toml").read_text().replace('"nvmeofd-config"', '"config-tests"')
    manifest = re.sub(r"(?s)\[lib\].*?\n\n", "", manifest)
    ours = "[dependencies]\nconfig.workspace = true\nnvmeofd.workspace = true"
    (tests / "Cargo.toml").write_text(manifest.replace("[dependencies]", ours))
    return tree


def program(tree: Path, *flags: str) -> Path:
    run("cargo", "build", "-q", *flags, "-p", "nvmeofd", "--bin", "nvmeofd", folder=tree)
    return Path(shutil.copy(CARGO_FOLDER / "debug/nvmeofd", tree / "nvmeofd"))
