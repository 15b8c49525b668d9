"""Runs nvmeofd and a peer natively, in turns on the same cores, and prints their figures and ratios.

The peer is SPDK, with its defaults and with its best settings, or else the released nvmeofd.
docs/performance.md has the method.
"""

import argparse
import fnmatch
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from loads import Bench, Figures, NoFigure
from targets import CORES, Nvmeofd, Spdk, spdk_changes
from workloads import BY_TRANSPORT, TWO_REACTORS, Workload

ROOT = Path(__file__).resolve().parents[3]
BUILT = ROOT / "build/release"
# A change that gains less than this in one run is taken for noise.
LEAST_GAIN = 1.02

# Each target's figures, round by round. nvmeofd is the first.
Rounds = dict[str, list[Figures]]


def build_release() -> Path:
    sys.path.append(str(ROOT / "initiator-tests/compat"))
    import builds

    tree = builds.extract(builds.releases()[-1], "optimised")
    builds.run("cargo", "build", "--locked", "--release", "-p", "nvmeofd", "--bin", "nvmeofd", folder=tree)
    return Path(shutil.copy(builds.CARGO_FOLDER / "release/nvmeofd", tree))


def tune(bench: Bench, spdk: Spdk, transport: str, workload: Workload) -> Spdk:
    """Tries each change in turn, and keeps those that help. These runs are not among the rounds."""
    best_iops = bench.run(spdk, transport, workload).iops
    for change in spdk_changes(transport, workload):
        try:
            iops = bench.run(spdk.changed(change), transport, workload).iops
        except NoFigure as failure:
            print(f"SPDK does not run with {change}: {str(failure).splitlines()[-1]}", file=sys.stderr)
            continue
        if iops > best_iops * LEAST_GAIN:
            spdk, best_iops = spdk.changed(change), iops
    return spdk


def measure(bench: Bench, targets: dict[str, Nvmeofd | Spdk], transport: str, workload: Workload, count: int) -> Rounds:
    rounds: Rounds = {name: [] for name in targets}
    for number in range(count):
        for name in list(targets)[:: -1 if number % 2 else 1]:
            rounds[name].append(bench.run(targets[name], transport, workload))
    return rounds


def rate(figures: list[Figures]) -> float:
    return median(own.iops for own in figures)


def ratios(rounds: Rounds, peer: str) -> list[float]:
    return sorted(ours.iops / theirs.iops for ours, theirs in zip(rounds["nvmeofd"], rounds[peer]))


def row(name: str, rounds: Rounds) -> str:
    cells = [name]
    for target, figures in rounds.items():
        retries = median(own.retries for own in figures)
        cells.append(f"{rate(figures) / 1e3:,.1f}" + (f" ({retries:.3f} RNR)" if retries else ""))
        cells.append(f"{median(own.p99_us for own in figures):,.1f}")
        if target != "nvmeofd":
            spread = ratios(rounds, target)
            cells.append(f"{median(spread):.2f} ({spread[0]:.2f}-{spread[-1]:.2f})")
    return f"| {' | '.join(cells)} |"


def heading(transport: str, rounds: Rounds) -> str:
    cells = [cell for name in rounds for cell in [f"{name}, k/s", "p99, µs"] + ["ratio"] * (name != "nvmeofd")]
    return f"\n| over {transport.upper()} | {' | '.join(cells)} |\n|---|{'--:|' * len(cells)}"


def summary(results: dict[str, Rounds], workloads: dict[str, Workload]) -> list[str]:
    lines = []
    counted = [rounds for name, rounds in results.items() if workloads[name].in_mean]
    for peer in list(counted[0])[1:] if counted else []:
        medians = [median(ratios(rounds, peer)) for rounds in counted]
        lines.append(f"Against {peer}: geometric mean {geometric_mean(medians):.2f} of {len(medians)} workloads, lowest {min(medians):.2f}")
    for name, one in results.items():
        if two := results.get(name + TWO_REACTORS):
            gains = ", ".join(f"{target} {rate(two[target]) / rate(one[target]):.2f}" for target in one)
            lines.append(f"Two reactors over one, {name}: {gains}")
    return lines


def compare(bench: Bench, ours: Nvmeofd, peer: Nvmeofd | Spdk, transport: str, names: list[str], options: argparse.Namespace) -> None:
    results: dict[str, Rounds] = {}
    notes = []
    for name in names:
        workload = BY_TRANSPORT[transport][name]
        targets = {"nvmeofd": ours, "SPDK" if isinstance(peer, Spdk) else "the release": peer}
        tuned = tune(bench, peer, transport, workload) if isinstance(peer, Spdk) and not options.defaults_only else None
        if tuned and tuned.settings:
            targets["SPDK's best"] = tuned
        rounds = results[name] = measure(bench, targets, transport, workload, options.rounds)
        if tuned:
            # A gain that the rounds do not bear out was noise.
            helped = bool(tuned.settings) and rate(rounds["SPDK's best"]) > rate(rounds["SPDK"])
            rounds["SPDK's best"] = rounds["SPDK's best" if helped else "SPDK"]
            notes.append(f"SPDK's best for {name}: {tuned.settings if helped else 'its defaults'}")
        if len(results) == 1:
            print(heading(transport, rounds))
        print(row(name, rounds), flush=True)
    print("", *summary(results, BY_TRANSPORT[transport]), *notes, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--spdk", type=Path, help="the folder of a built SPDK")
    peers.add_argument("--release", type=Path, help="the nvmeofd to compare with; by default the last release is built")
    parser.add_argument("--program", type=Path, default=BUILT / "nvmeofd")
    parser.add_argument("--only", default="*", help="patterns for TRANSPORT/WORKLOAD, with commas between them")
    parser.add_argument("--profile", default="mlx5-roce", help="of the stand-in NIC")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=1, help="of each run")
    parser.add_argument("--defaults-only", action="store_true", help="do not look for SPDK's best settings")
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="for the stores, on a disk that takes O_DIRECT")
    options = parser.parse_args()
    patterns = options.only.split(",")
    chosen = {
        transport: [name for name in workloads if any(fnmatch.fnmatch(f"{transport}/{name}", pattern) for pattern in patterns)]
        for transport, workloads in BY_TRANSPORT.items()
    }
    if not any(chosen.values()):
        parser.error(f"no workload matches {options.only}; try rdma/* or */null-read-4k-qd32")
    if len(CORES) < 2 or min(options.rounds, options.seconds) < 1:
        parser.error("it takes two cores, and at least one round of one second")

    spdk = options.spdk and options.spdk.resolve() / "build/bin"
    if spdk and not (spdk / "nvmf_tgt").exists():
        parser.error(f"{spdk} has no nvmf_tgt")
    if spdk:
        # A build on the system's DPDK is a shared one.
        os.environ["LD_LIBRARY_PATH"] = str(spdk.parent / "lib")
    peer = Spdk(spdk / "nvmf_tgt") if spdk else Nvmeofd((options.release or build_release()).resolve())
    tcp_host = spdk / "spdk_nvme_perf" if spdk else BUILT / "examples/tcp_load"
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as folder:
        bench = Bench(Path(folder), options.seconds, BUILT / "libstandin.so", options.profile, tcp_host)
        for transport, names in chosen.items():
            if names:
                compare(bench, Nvmeofd(options.program.resolve()), peer, transport, names, options)


if __name__ == "__main__":
    try:
        main()
    except NoFigure as failure:
        sys.exit(str(failure))
