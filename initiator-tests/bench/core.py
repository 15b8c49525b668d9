"""Measures the shipped reactor on the in-process fabric, natively, beside local fio."""

import json
import os
import subprocess
import tempfile
from statistics import median

CORE = "build/release/examples/core"
ROUNDS = 101
NULL_COMMANDS = 1_000_000
COUNTED_COMMANDS = 320_000
ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def core(commands: int, *options: str) -> dict[str, float]:
    result: dict[str, float] = json.loads(subprocess.check_output([*ONE_CORE, CORE, str(commands), *options]))
    return result


def instructions(folder: str, *options: str) -> float:
    """For each command, in the target's turns alone."""
    flags = ["-q", "--tool=callgrind", "--toggle-collect=*target_turn*", f"--callgrind-out-file={folder}/counts"]
    subprocess.run(["valgrind", *flags, CORE, str(COUNTED_COMMANDS), *options], check=True, capture_output=True)
    with open(f"{folder}/counts") as counts:
        return int(next(line for line in counts if line.startswith("summary:")).split()[1]) / COUNTED_COMMANDS


def fio(path: str, direction: str) -> float:
    flags = "--name=peer --ioengine=io_uring --fixedbufs --registerfiles --direct=1 --bs=4k --iodepth=32 --norandommap"
    flags += " --iodepth_batch_submit=32 --iodepth_batch_complete_max=32 --gtod_reduce=1 --time_based --runtime=2"
    command = [*ONE_CORE, "fio", *flags.split(), f"--filename={path}", f"--rw=rand{direction}", "--output-format=json"]
    return float(json.loads(subprocess.check_output(command))["jobs"][0][direction]["iops"])


def row(what: str, figure: str, goal: str) -> None:
    print(f"| {what} | {figure} | {goal} |", flush=True)


def null_backend(folder: str) -> None:
    variants = {"plain": [], "uncounted": ["counting=off"], "few": ["queues=8"], "many": ["queues=1024"]}
    rounds = [{name: core(NULL_COMMANDS, *options) for name, options in variants.items()} for _ in range(ROUNDS)]

    def cost(name: str, base: str) -> float:
        return median(own[base]["target_rate"] / own[name]["target_rate"] for own in rounds)

    counted = instructions(folder)
    row("null: instructions for a 4 KiB read", f"{counted:.0f}", "at most 600")
    row("null: commands a second, the target's time", f"{median(r['plain']['target_rate'] for r in rounds) / 1e6:.1f} M", "at least 5 M")
    row("null: the same with the host's time", f"{median(r['plain']['whole_rate'] for r in rounds) / 1e6:.1f} M", "")
    row("null: time with 1,024 queues over that with 8", f"{cost('many', 'few'):.2f}", "at most 1.2")
    more = counted / instructions(folder, "counting=off") - 1
    row("null: cost of counting", f"{cost('plain', 'uncounted') - 1:.1%} in time, {more:.1%} in instructions", "under 3%")


def file_backend(folder: str) -> None:
    path = f"{folder}/disk.img"
    subprocess.run(["dd", "if=/dev/urandom", f"of={path}", "bs=1M", "count=512", "conv=fsync", "status=none"], check=True)
    for direction, options in [("read", []), ("write", ["write=on"])]:
        rounds = []
        for _ in range(5):
            peer = fio(path, direction)
            rounds.append((core(int(peer * 2), f"file={path}", *options), peer))
        ratio = median(ours["whole_rate"] / peer for ours, peer in rounds)
        row(f"file: 4 KiB {direction} IOPS over local fio's", f"{ratio:.2f} of {median(p for _, p in rounds):,.0f}", "at least 0.9")
        row(f"file: system calls for a {direction}", f"{median(ours['calls'] for ours, _ in rounds):.3f}", "under 0.1")


def main() -> None:
    print("| at depth 32, on one core | measured | goal |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory(dir=os.environ.get("FOLDER") or "build") as folder:
        null_backend(folder)
        file_backend(folder)


if __name__ == "__main__":
    main()
