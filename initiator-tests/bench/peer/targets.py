"""How each target is configured and started for a workload."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workloads import BLOCK_BYTES, KIB, SPAN_BYTES, Workload

NQN = "nqn.2026-12.org.example:bench"
ADDRESS = "127.0.0.1"
CORES = sorted(os.sched_getaffinity(0))
SPDK_MAX_IO_BYTES = 128 * KIB
SPDK_IN_CAPSULE_BYTES = 4 * KIB

# SPDK's settings, by the group that takes them.
Settings = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Trial:
    """One run of one target. The folder holds the stores, and whatever the run leaves."""

    transport: str
    workload: Workload
    folder: Path
    port: int

    def cores(self) -> list[int]:
        return CORES[-self.workload.reactors :]


@dataclass(frozen=True)
class Nvmeofd:
    program: Path
    start_after_ms = 0

    def command(self, trial: Trial) -> list[str]:
        store = trial.workload.store
        null = {"backend": "null", "size": SPAN_BYTES}
        namespace = null if store == "null" else {"path": str(trial.folder / store), "cache": "direct"}
        shutil.rmtree(trial.folder / "state", ignore_errors=True)
        config = {
            "state_dir": "state",
            "listen": [{"address": ADDRESS, "transport": trial.transport, "port": trial.port}],
            "subsystems": [{"nqn": NQN, "hosts": "any", "namespaces": [{"id": 1, "block_size": BLOCK_BYTES, **namespace}]}],
            "engine": {"cpus": trial.cores()},
        }
        (trial.folder / "nvmeofd.yaml").write_text(json.dumps(config))
        return [str(self.program), "serve", "--config", "nvmeofd.yaml"]


@dataclass(frozen=True)
class Spdk:
    program: Path
    settings: Settings = field(default_factory=dict)
    # It listens before its subsystem is ready.
    start_after_ms = 500

    def changed(self, change: Settings) -> "Spdk":
        groups = self.settings | change
        return Spdk(self.program, {group: self.settings.get(group, {}) | change.get(group, {}) for group in groups})

    def command(self, trial: Trial) -> list[str]:
        workload, settings = trial.workload, self.settings
        transport = {"trtype": trial.transport, "max_io_size": max(SPDK_MAX_IO_BYTES, workload.bytes), **settings.get("transport", {})}
        disk: dict[str, Any] = {"name": "disk", "block_size": BLOCK_BYTES}
        if workload.store == "null":
            module, disk["num_blocks"] = "null", SPAN_BYTES // BLOCK_BYTES
        else:
            module, disk["filename"] = settings.get("bdev", {}).get("module", "uring"), str(trial.folder / workload.store)
        sockets = {"impl_name": "posix", **settings.get("sock", {})}
        address = {"trtype": trial.transport, "adrfam": "IPv4", "traddr": ADDRESS, "trsvcid": str(trial.port)}
        calls: dict[str, dict[str, Any]] = {
            "iobuf": {"iobuf_set_options": settings.get("iobuf", {})},
            "sock": {"sock_set_default_impl": {"impl_name": sockets["impl_name"]}, "sock_impl_set_options": sockets},
            "bdev": {f"bdev_{module}_create": disk},
            "nvmf": {
                "nvmf_create_transport": transport,
                "nvmf_create_subsystem": {"nqn": NQN, "allow_any_host": True},
                "nvmf_subsystem_add_ns": {"nqn": NQN, "namespace": {"nsid": 1, "bdev_name": "disk"}},
                "nvmf_subsystem_add_listener": {"nqn": NQN, "listen_address": address},
            },
        }
        subsystems = [
            {"subsystem": name, "config": [{"method": method, "params": params} for method, params in methods.items()]}
            for name, methods in calls.items()
            if name in settings or name in ("bdev", "nvmf")
        ]
        (trial.folder / "spdk.json").write_text(json.dumps({"subsystems": subsystems}))
        alone = ["--no-huge", "--no-pci", "--mem-size", "1536", "--disable-cpumask-locks", "--rpc-socket", "spdk.sock"]
        return [str(self.program), *alone, "--cpumask", str(trial.cores()).replace(" ", ""), "--config", "spdk.json"]


def spdk_changes(transport: str, workload: Workload) -> list[Settings]:
    """The changes to SPDK's defaults that could help it with this workload."""
    changes: list[Settings] = []
    if workload.write_percent and SPDK_IN_CAPSULE_BYTES < workload.bytes <= SPDK_MAX_IO_BYTES:
        changes.append({"transport": {"in_capsule_data_size": workload.bytes}})
    if workload.bytes > 8 * KIB:
        # One buffer for each command, and no larger than it needs.
        changes.append({"iobuf": {"large_bufsize": workload.bytes + 4 * KIB, "large_pool_count": 2048}})
    if workload.store != "null":
        changes.append({"bdev": {"module": "aio"}})
    if transport == "rdma":
        outstanding = workload.hosts * workload.queues * workload.depth
        changes.append({"transport": {"max_srq_depth": max(256, 2 * outstanding), "data_wr_pool_size": max(4095, 4 * outstanding)}})
        changes.append({"transport": {"no_srq": True}})
        changes.append({"transport": {"no_wr_batching": True}})
    else:
        changes.append({"sock": {"enable_zerocopy_send_server": False}})
        changes.append({"sock": {"enable_recv_pipe": False}})
        changes.append({"sock": {"recv_buf_size": 8 << 20, "send_buf_size": 8 << 20}})
        changes.append({"sock": {"impl_name": "uring"}})
    return changes
