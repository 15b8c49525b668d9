"""Measures the shipped reactor on the in-process fabric, natively, beside local fio.

core.py               every figure
core.py instructions  only the counts of instructions
core.py baseline      those counts, saved as the ones that later runs are held to

Exits with 1 if a count is more than 3% above its baseline.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

CORE = "build/release/examples/core"
LOCKSTEP = "build/release/examples/lockstep"
BASELINE = Path(__file__).with_name("instructions.json")
ALLOWED_RISE = 0.03
ROUNDS = 101
NULL_COMMANDS = 1_000_000
COUNTED_COMMANDS = 320_000
LOCKSTEP_COMMANDS = 1_024
ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def core(commands: int, *options: str) -> dict[str, float]:
    result: dict[str, float] = json.loads(subprocess.check_output([*ONE_CORE, CORE, str(commands), *options]))
    return result


def instructions(folder: str, program: str, commands: int, *options: str) -> float:
    """For each command, in the target's turns alone."""
    flags = ["-q", "--tool=callgrind", "--toggle-collect=*target_turn*", "--zero-before=lockstep::warmed_up"]
    flags.append(f"--callgrind-out-file={folder}/counts")
    subprocess.run(["valgrind", *flags, program, str(commands), *options], check=True, stdout=subprocess.DEVNULL)
    with open(f"{folder}/counts") as counts:
        total = int(next(line for line in counts if line.startswith("summary:")).split()[1])
    if total == 0:
        sys.exit(f"callgrind found no target_turn in {program}")
    return total / commands


def written_file(folder: str, mebibytes: int) -> str:
    path = f"{folder}/{mebibytes}.img"
    subprocess.run(["dd", "if=/dev/urandom", f"of={path}", "bs=1M", f"count={mebibytes}", "conv=fsync", "status=none"], check=True)
    return path


def fio(path: str, direction: str) -> float:
    flags = "--name=peer --ioengine=io_uring --fixedbufs --registerfiles --direct=1 --bs=4k --iodepth=32 --norandommap"
    flags += " --iodepth_batch_submit=32 --iodepth_batch_complete_max=32 --gtod_reduce=1 --time_based --runtime=2"
    command = [*ONE_CORE, "fio", *flags.split(), f"--filename={path}", f"--rw=rand{direction}", "--output-format=json"]
    return float(json.loads(subprocess.check_output(command))["jobs"][0][direction]["iops"])


def row(what: str, figure: str, goal: str) -> None:
    print(f"| {what} | {figure} | {goal} |", flush=True)


def count_instructions(folder: str) -> dict[str, int]:
    counts = {"null: instructions for a 4 KiB read": instructions(folder, CORE, COUNTED_COMMANDS)}
    path = written_file(folder, 64)
    for transport in ["RDMA", "TCP"]:
        for kibibytes, direction in [(4, "read"), (4, "write"), (64, "write")]:
            options = [path, transport.lower(), direction, str(kibibytes)]
            name = f"file, {transport}: instructions for a {kibibytes} KiB {direction}"
            counts[name] = instructions(folder, LOCKSTEP, LOCKSTEP_COMMANDS, *options)
    return {name: round(count) for name, count in counts.items()}


def hold_to_baseline(counts: dict[str, int]) -> list[str]:
    """Prints the counts, and returns the names of those that have risen too far."""
    limits = {name: int(count * (1 + ALLOWED_RISE)) for name, count in json.loads(BASELINE.read_text()).items()}
    for name, count in counts.items():
        row(name, f"{count:,}", f"at most {limits[name]:,}")
    return [name for name, count in counts.items() if count > limits[name]]


def null_backend(folder: str) -> None:
    variants = {"plain": [], "uncounted": ["counting=off"], "few": ["queues=8"], "many": ["queues=1024"]}
    rounds = [{name: core(NULL_COMMANDS, *options) for name, options in variants.items()} for _ in range(ROUNDS)]

    def cost(name: str, base: str) -> float:
        return median(own[base]["target_rate"] / own[name]["target_rate"] for own in rounds)

    row("null: commands a second, the target's time", f"{median(r['plain']['target_rate'] for r in rounds) / 1e6:.1f} M", "at least 5 M")
    row("null: the same with the host's time", f"{median(r['plain']['whole_rate'] for r in rounds) / 1e6:.1f} M", "")
    row("null: time with 1,024 queues over that with 8", f"{cost('many', 'few'):.2f}", "at most 1.2")
    more = instructions(folder, CORE, COUNTED_COMMANDS) / instructions(folder, CORE, COUNTED_COMMANDS, "counting=off") - 1
    row("null: cost of counting", f"{cost('plain', 'uncounted') - 1:.1%} in time, {more:.1%} in instructions", "under 3%")


def file_backend(folder: str) -> None:
    path = written_file(folder, 512)
    for direction, options in [("read", []), ("write", ["write=on"])]:
        rounds = []
        for _ in range(5):
            peer = fio(path, direction)
            rounds.append((core(int(peer * 2), f"file={path}", *options), peer))
        ratio = median(ours["whole_rate"] / peer for ours, peer in rounds)
        row(f"file: 4 KiB {direction} IOPS over local fio's", f"{ratio:.2f} of {median(p for _, p in rounds):,.0f}", "at least 0.9")
        row(f"file: system calls for a {direction}", f"{median(ours['calls'] for ours, _ in rounds):.3f}", "under 0.1")


def main() -> None:
    mode = sys.argv[1:]
    if mode not in ([], ["instructions"], ["baseline"]):
        sys.exit(__doc__)
    print("| at depth 32, on one core | measured | goal |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory(dir=os.environ.get("FOLDER") or "build") as folder:
        counts = count_instructions(folder)
        if mode == ["baseline"]:
            BASELINE.write_text(json.dumps(counts, indent=2) + "\n")
        risen = hold_to_baseline(counts)
        if not mode:
            null_backend(folder)
            file_backend(folder)
    if risen:
        sys.exit("\n  ".join([f"more than {ALLOWED_RISE:.0%} above {BASELINE.name}:", *risen]))


if __name__ == "__main__":
    main()
