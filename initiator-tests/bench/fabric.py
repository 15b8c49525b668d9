"""Runs fio against nvmeofd and the kernel's nvmet, interleaved, and prints ratios.

docs/performance.md describes the method, and docs/sizing.md the variables that steer it.
"""

import contextlib
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import peers
import plot

ROUNDS = int(os.environ.get("ROUNDS") or 5)
JOBS = sorted(Path(__file__).with_name("jobs").glob(f"{os.environ.get('WORKLOADS') or '*'}.fio"))
TOO_WIDE = 0.10


@dataclass
class Run:
    iops: float
    p99_us: float


def fio(job: Path, disks: dict[str, str]) -> dict[str, list[Run]]:
    """All rounds in one run of fio, so that the peers' turns lie close together."""
    turns = [peer for round_ in range(ROUNDS) for peer in sorted(disks, reverse=round_ % 2 == 1)]
    options = job.read_text().split("]", 1)[1].replace("include common.inc", job.with_name("common.inc").read_text())
    sections = "".join(f"[{peer}]{options.replace('${DISK}', disks[peer])}stonewall\n" for peer in turns)
    environment = {**os.environ, "RUNTIME": os.environ.get("RUNTIME") or "1", "JOBS": os.environ.get("JOBS") or "1"}
    output = subprocess.check_output(["fio", "--output-format=json", "-"], input=sections, env=environment, text=True)
    runs: dict[str, list[Run]] = {peer: [] for peer in disks}
    for result in json.loads(output)["jobs"]:
        figures = result["mixed"]
        runs[result["jobname"]].append(Run(figures["iops"], figures["clat_ns"]["percentile"]["99.000000"] / 1000))
    return runs


def spread(runs: list[Run]) -> str:
    """The range of the rounds, as a share of their median."""
    rates = [run.iops for run in runs]
    share = (max(rates) - min(rates)) / median(rates)
    return f"{share:.0%}{'!' if share > TOO_WIDE else ''}"


def compare(title: str, disks: dict[str, str]) -> dict[str, float]:
    print(f"\n{title}\n\n| workload | nvmeofd IOPS | spread | nvmet IOPS | spread | IOPS ratio | rounds won | p99 ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios: dict[str, float] = {}
    for job in JOBS:
        runs = fio(job, disks)
        ours, theirs = (median(run.iops for run in own) for own in runs.values())
        # Round by round, so that a machine whose speed drifts favours neither.
        pairs = list(zip(*runs.values()))
        ratios[job.stem] = median(a.iops / b.iops for a, b in pairs)
        won = f"{sum(a.iops > b.iops for a, b in pairs)}/{ROUNDS}"
        p99 = median(a.p99_us / b.p99_us for a, b in pairs)
        figures = f"{ours:.0f} | {spread(runs['nvmeofd'])} | {theirs:.0f} | {spread(runs['nvmet'])}"
        print(f"| {job.stem} | {figures} | {ratios[job.stem]:.2f} | {won} | {p99:.2f} |", flush=True)
    print(f"| geometric mean | | | | | {geometric_mean(ratios.values()):.2f} | | |")
    return ratios


def perftest_bandwidth() -> str:
    """In MiB/s. It is no upper bound: on Soft-RoCE, both targets move more."""
    flags = "-R -s 1048576 -D 3 -t 4 -p 18520"
    peers.on_target(f"timeout 60 ib_write_bw {flags} > /dev/null 2>&1 < /dev/null &")
    time.sleep(3)
    output = subprocess.check_output(["ib_write_bw", *flags.split(), peers.ADDRESS], text=True, stderr=subprocess.DEVNULL)
    return next(line for line in output.splitlines() if line.split()[:1] == ["1048576"]).split()[3]


def main() -> None:
    transports = (os.environ.get("TRANSPORTS") or "rdma tcp").split()
    stores = {"file": f"{peers.FOLDER}/disk.img"}
    if os.environ.get("DEVICE"):
        stores["block device"] = os.environ["DEVICE"]
    if os.environ.get("TMPFS"):
        stores["tmpfs"] = f"{os.environ['TMPFS']}/nvmeofd-bench.img"
    buffered = stores.get("tmpfs")
    results: dict[str, dict[str, float]] = {}
    with contextlib.ExitStack() as whole:
        peers.install()
        whole.callback(peers.on_target, f"rm -rf {peers.FOLDER} {buffered or ''}")
        for path in stores.values():
            # nvmeofd has not checked the device yet, so refuse one that is in use.
            peers.on_target(f"""[ ! -b {path} ] || python3 -c 'import os; os.open("{path}", os.O_EXCL)'
                dd if=/dev/zero of={path} bs=1M count=256 {"" if path == buffered else "oflag=direct"} conv=fsync status=none""")
        for transport in transports:
            with contextlib.ExitStack() as stack:
                subprocess.run(["modprobe", f"nvme-{peers.carrier(transport)}"], check=True)
                if transport == "tls":
                    peers.share_tls_key()
                keys = [f"path: {path}, cache: {'buffered' if path == buffered else 'direct'}" for path in stores.values()]
                pid = peers.start_nvmeofd(transport, keys)
                stack.callback(peers.stop_nvmeofd, pid)
                peers.start_nvmet(transport, list(stores.values()), buffered)
                stack.callback(peers.stop_nvmet, transport)
                controllers = {peer: peers.connect(peer, transport) for peer in ("nvmeofd", "nvmet")}
                for controller in controllers.values():
                    stack.callback(peers.disconnect, controller)
                for nsid, store in enumerate(stores, 1):
                    disks = {peer: peers.disk(controller, nsid) for peer, controller in controllers.items()}
                    title = f"{transport.upper()}, {store}"
                    results[title] = compare(title, disks)
        if "rdma" in transports:
            print(f"\nFor comparison, ib_write_bw moves {perftest_bandwidth()} MiB/s in 1 MiB messages.")
    print(f"Medians of {ROUNDS} rounds. `!` marks a spread over {TOO_WIDE:.0%}. Below 1, a p99 ratio favours nvmeofd.")
    Path(os.environ.get("PLOT") or "build/bench/ratios.svg").write_text(plot.ratios(results))


if __name__ == "__main__":
    main()
