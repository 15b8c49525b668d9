"""Plants one bug at a time in a copy of the source, and reports which the simulation catches.

With an argument, it plants only those whose description contains it.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

SEEDS = 2000
COPY = Path("build/planted")
ENGINE = "target/engine/src/"
CONTROLLER = "../../controller/src/"

# What it is, its file, the sound code and the bug. White space in the code is free.
BUGS: list[tuple[str, str, str, str]] = [
    ("a read's buffer is freed before it is sent", "transport/rdma/mod.rs", "if request.has_buffer {", "if false {"),
    ("a short write counts as whole", "reactor/disk.rs", "if plain && outcome", "if plain && result > 0 || plain && outcome"),
    ("FUA is ignored", "reactor/disk.rs", "request.io.fua && !medium.is_buffered()", "medium.is_buffered()"),
    (
        "a flush joins one that began before its writes",
        "reactor/flush.rs",
        "self.disks[d].next_flush.push(&mut self.requests, r);",
        "let own = &mut self.disks[d]; if own.flushing.is_empty() { &mut own.next_flush } else { &mut own.flushing }"
        ".push(&mut self.requests, r);",
    ),
    ("a failed flush is forgotten", "reactor/flush.rs", "(backing.flush_failed(),", "(!success,"),
    ("new writes overtake a dead queue's", "reactor/gate.rs", "hold = true;", "hold |= false;"),
    ("a barrier does not wait for the disk", "reactor/gate.rs", "&& request.io.extent.overlaps(&extent)", "&& false"),
    ("rights are not checked again after a wait", "reactor/gate.rs", "nexus.access.check(kind).err()", "None"),
    ("a failed Compare lets its Write run", "reactor/gate.rs", "second == NONE || !status.is_success()", "second == NONE"),
    ("unsignalled sends are never reclaimed", "transport/rdma/mod.rs", ">= link.send_entries / 2", "== u32::MAX"),
    ("the limit on RDMA READs is ignored", "transport/rdma/lifecycle.rs", "queue.max_reads.into()", "128"),
    ("a dead queue's buffers leak", "transport/rdma/lifecycle.rs", "|(r, _)| core.abandon(r)", "drop"),
    ("in-capsule data is lost in a wait", "reactor/admission.rs", "area.write(u32::from(place) * IN_CAPSULE_BYTES,", "area.write(0,"),
    (
        "a lent buffer is freed before it returns",
        "reactor/respond.rs",
        "fn stop_clock(&mut self, r: u32) {",
        "fn stop_clock(&mut self, r: u32) { self.take_back(r);",
    ),
    ("a queue ends before its loans return", "transport/tcp/mod.rs", "Socket::Closed && link.loans.is_empty()", "Socket::Closed"),
    ("a TCP data digest is not checked", "transport/tcp/receive.rs", "_ if pdu.has_digest && digest", "_ if false && digest"),
    (
        "a host that fails to authenticate again keeps its old rights",
        CONTROLLER + "refresh.rs",
        "admin_queue()].established",
        "admin_queue()].is_ready()",
    ),
    ("a queue that fails to authenticate again stays", CONTROLLER + "auth/mod.rs", "self.pending.insert(id);", ""),
]


def build() -> None:
    # In the checkout's own build folder, cargo would later take a planted bug for a fresh build.
    command = ["cargo", "build", "-q", "-p", "simulation", "--example", "soak", "--target-dir", "build"]
    built = subprocess.run(command, cwd=COPY, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


def first_failure() -> str | None:
    run = subprocess.run([COPY / "build/debug/examples/soak", str(SEEDS)], capture_output=True, text=True)
    return None if run.returncode == 0 else f"{run.stdout.split(';')[0]}: {run.stderr.splitlines()[2][:70]}"


def main() -> None:
    for name in subprocess.check_output(["git", "ls-files"], text=True).splitlines():
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, COPY / name)
    build()
    assert first_failure() is None, "the simulation fails without a planted bug"
    caught, bugs = 0, [bug for bug in BUGS if " ".join(sys.argv[1:]) in bug[0]]
    assert bugs, "no bug has that description"
    for what, name, sound, bug in bugs:
        path = COPY / ENGINE / name
        source = path.read_text()
        pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", sound)))
        planted, count = re.subn(pattern, bug, source, count=1)
        assert count == 1, f"the code for '{what}' has changed"
        path.write_text(planted)
        build()
        failure = first_failure()
        path.write_text(source)
        caught += failure is not None
        print(f"{what}: {failure or 'MISSED'}", flush=True)
    print(f"{caught} of {len(bugs)} planted bugs were caught within {SEEDS} seeds")
    sys.exit(caught < len(bugs))


if __name__ == "__main__":
    main()
