"""Starts nvmeofd and the kernel's nvmet on the target machine, and connects this one to them."""

import os
import shlex
import subprocess
import time
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[2] / "build/release/nvmeofd"
ADDRESS = os.environ.get("ADDRESS") or "192.0.2.1"
FOLDER = (os.environ.get("FOLDER") or "/mnt/disk") + "/nvmeofd-bench"
PORTS = {"nvmeofd": 4430, "nvmet": 4431}
CONFIGFS = "/sys/kernel/config/nvmet"
HOST_NQN = "nqn.2026-12.org.example:bench"
HOST = f"hostnqn={HOST_NQN},hostid=00000000-0000-4000-8000-00000000be9c"
TLS_NVME = "/run/tls/nvme"


def on_target(script: str, stdin: bytes = b"") -> str:
    command = ["bash", "-ec", script]
    if os.environ.get("TARGET"):
        command = ["ssh", os.environ["TARGET"], shlex.join(command)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout.decode()


def nqn(peer: str, transport: str) -> str:
    """One for each transport, or the host would treat them as two paths to one disk."""
    return f"nqn.2026-12.org.example:{peer}-{transport}"


def carrier(transport: str) -> str:
    """`tls` stands for TCP with TLS."""
    return "tcp" if transport == "tls" else transport


def share_tls_key() -> None:
    """Only in the guest, where the host and nvmet have one keyring."""
    on_target(f"{PROGRAM.parents[2]}/initiator-tests/lab/tls")
    key = on_target(f"umask 77; {TLS_NVME} gen-tls-key --hmac 1 | tee {FOLDER}/host.psk").strip()
    for peer in PORTS:
        on_target(f"{TLS_NVME} check-tls-key --keydata {key} --hostnqn {HOST_NQN} --subsysnqn {nqn(peer, 'tls')} --identity 1 --insert")


def install() -> None:
    on_target(f"mkdir {FOLDER}; cat > {FOLDER}/nvmeofd; chmod +x {FOLDER}/nvmeofd", PROGRAM.read_bytes())


def start_nvmeofd(transport: str, stores: list[str], engine: str = "") -> int:
    """Returns its process ID once it is ready."""
    namespaces = ", ".join(f"{{id: {n}, {keys}}}" for n, keys in enumerate(stores, 1))
    tls, hosts = ("required", f"[{{nqn: '{HOST_NQN}', tls_key_file: host.psk}}]") if transport == "tls" else ("off", "any")
    config = f"""
listen: [{{address: '{ADDRESS}', port: {PORTS["nvmeofd"]}, transport: {carrier(transport)}, tls: {tls}}}]
subsystems: [{{nqn: '{nqn("nvmeofd", transport)}', hosts: {hosts}, namespaces: [{namespaces}]}}]
state_dir: state
engine: {{{engine or os.environ.get("ENGINE", "")}}}
"""
    script = f"""cd {FOLDER}; cat > bench.yaml; rm -rf state log
        ./nvmeofd serve --config bench.yaml --log-level debug > log 2>&1 < /dev/null &
        until grep -qs ready log; do kill -0 $! || {{ cat log >&2; exit 1; }}; sleep 0.2; done; echo $!"""
    return int(on_target(script, config.encode()))


def stop_nvmeofd(pid: int) -> None:
    on_target(f"kill {pid}; while kill -0 {pid} 2> /dev/null && ! grep -qs zombie /proc/{pid}/status; do sleep 0.1; done")


def start_nvmet(transport: str, paths: list[str], buffered: str | None) -> None:
    name, port = nqn("nvmet", transport), PORTS["nvmet"]
    script = f"""modprobe nvmet-{carrier(transport)} {os.environ.get("NVMET_OPTIONS", "") if transport == "rdma" else ""}
        cd {CONFIGFS}; mkdir subsystems/{name} ports/{port}; echo 1 > subsystems/{name}/attr_allow_any_host"""
    for nsid, path in enumerate(paths, 1):
        own = f"subsystems/{name}/namespaces/{nsid}"
        script += f"\nmkdir {own}; echo -n {path} > {own}/device_path"
        script += f"\necho {int(path == buffered)} > {own}/buffered_io; echo 1 > {own}/enable"
    if os.environ.get("NVMET_INLINE"):
        script += f"\necho {os.environ['NVMET_INLINE']} > ports/{port}/param_inline_data_size"
    on_target(f"""{script}
        cd ports/{port}; echo {carrier(transport)} > addr_trtype; echo ipv{6 if ":" in ADDRESS else 4} > addr_adrfam
        {"echo tls1.3 > addr_tsas" if transport == "tls" else ""}
        echo {ADDRESS} > addr_traddr; echo {port} > addr_trsvcid; ln -s {CONFIGFS}/subsystems/{name} subsystems/""")


def stop_nvmet(transport: str) -> None:
    name, port = nqn("nvmet", transport), PORTS["nvmet"]
    on_target(f"cd {CONFIGFS}; rm ports/{port}/subsystems/*; rmdir ports/{port} subsystems/{name}/namespaces/* subsystems/{name}")


def connect(peer: str, transport: str) -> Path:
    """Returns the controller's folder in sysfs."""
    options = f"nqn={nqn(peer, transport)},transport={carrier(transport)},traddr={ADDRESS},trsvcid={PORTS[peer]}"
    options += ",tls" if transport == "tls" else ""
    with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
        fabrics.write(f"{options},{HOST},duplicate_connect".encode())
        return Path("/sys/class/nvme/nvme" + fabrics.read(99).decode().split(",")[0].split("=")[1])


def disconnect(controller: Path) -> None:
    (controller / "delete_controller").write_text("1")


def disk(controller: Path, nsid: int) -> str:
    for _ in range(300):
        subsystem = next(Path("/sys/class/nvme-subsystem").glob(f"*/{controller.name}")).parent
        for found in [*subsystem.glob("nvme*n*/nsid"), *controller.glob("nvme*n*/nsid")]:
            if int(found.read_text()) == nsid and Path("/dev", found.parent.name).exists():
                return f"/dev/{found.parent.name}"
        time.sleep(0.1)
    raise TimeoutError(f"namespace {nsid} of {controller.name} did not appear")
