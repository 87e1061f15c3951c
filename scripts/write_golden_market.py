"""Writes a home whose devnet has jobs, stakes and earnings into a folder of tests/golden, as market.tar.xz.

    git archive --prefix=release/ RELEASE | tar x -C DIR
    R=DIR/release; PYTHONPATH=$R/client:$R/engine:$R/node:$R/protocol:$R/verifier \\
        .venv/bin/python scripts/write_golden_market.py tests/golden/N

It uses only the commands and the SDK, so it runs on the code of any release. The home's owner is the builder and the
verifier, and the solver's home is devnet/nodes/solver-1.

    Job 1 is finished, with escrow left. It pays in shares, which have revenue, and a bonus pool has named it.
    Job 2 is finished, and private.
    Job 3 is trained, and its claims and attestations have not settled.
    Job 4 is open. Its nodes were killed, so it has audits that nobody answers and a lease with no claim.

The owner has also pledged to a campaign, and staked for the solver in a deal. market.json has the release's own list
of those jobs, and its record of each model.
"""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

import assay

# A devnet never resumes behind the real time, so only a chain that is ahead of it keeps its deadlines open.
CENTURY_S = 100 * 365 * 24 * 3600
_ASSAY = sys.executable, "-P", "-m", "assay"
_SOLVER = "devnet/nodes/solver-1"
_KEPT = "keys/*", "devnet/*.json*", "devnet/clock", "devnet/treasury/keys/*", f"{_SOLVER}/keys/*"
# The builder's programs are larger than this, and a download needs none of them.
_LARGEST_FILE_BYTES = 8000


def until(is_met: Callable[[], object], timeout_s: float = 600) -> None:
    deadline = time.monotonic() + timeout_s
    while not is_met():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


@contextmanager
def running(home: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([*_ASSAY, *arguments], env=os.environ | {"ASSAY_HOME": str(home)}) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def node(home: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with running(home, *arguments, "--private", "--threads", "1", "--metrics-port", "0") as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def devnet(home: Path, nodes: int) -> Iterator[None]:
    (env := home / "devnet/env").unlink(missing_ok=True)
    with running(home, "devnet", "--solvers", str(nodes), "--verifiers", str(nodes)):
        until(env.exists)
        os.environ.update(re.findall("export (.+?)=(.+)", env.read_text()))
        yield


def skip(seconds: int) -> None:
    for method, parameters in [("evm_increaseTime", [seconds]), ("evm_mine", [])]:
        request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": parameters}
        requests.post(os.environ["ETH_RPC_URL"], json=request, timeout=60).raise_for_status()


def owner_of(home: Path) -> str:
    return "0x" + str(json.loads((home / "keys/owner.json").read_text())["address"]).lower().removeprefix("0x")


def trade(job: Path, home: Path, solver_home: Path) -> dict[str, Any]:
    def variant(name: str, seed: int, ending: str = "") -> Path:
        text = job.read_text().partition("[payment]")[0].replace("[training]", f"[training]\nseed = {seed}")
        (path := job.with_name(f"{name}.toml")).write_text(f"{text}[verification]\nshare = 1.0\n{ending}")
        return path

    guests = f'[privacy]\nsolvers = ["{owner_of(solver_home)}"]\nverifiers = ["{owner_of(home)}"]\n'
    with (
        node(home, "verify", "--listen", "127.0.0.1:0") as verifier,
        node(solver_home, "solve", "--share-value", "1") as solver,
        assay.Client(say=print) as client,
    ):
        client.submit(variant("shares", 1, "[payment]\nequity = 0.5\n"))
        client.bonus.create(1000, part=0.25, over="30d")
        client.bonus.name(1, 1)
        until(lambda: client.status(1).is_trained)
        client.submit(variant("private", 1 << 62, guests))
        until(lambda: client.status(2).is_trained)
        while {client.status(number).phase for number in (1, 2)} != {"finished"}:
            time.sleep(15)
            skip(3700)
        client.shares.pay(1, 100)
        client.crowd.start(variant("campaign", 5), "14d")
        client.crowd.pledge(1, "0.000001")
        client.backing.offer(owner_of(solver_home), 500, cut=0.2)

        client.submit(variant("trained", 3))
        until(lambda: client.status(3).is_trained)
        time.sleep(15)
        models = [client.download(number, job.with_name(f"model-{number}")).out for number in (1, 2, 3)]
        solver.send_signal(signal.SIGSTOP)
        client.submit(variant("open", 4))
        until(lambda: client.status(4).verifiers)
        verifier.kill()
        solver.send_signal(signal.SIGCONT)
        until(lambda: (status := next(iter(client.jobs()))).done >= 2 and status.phase == "training")
        solver.kill()
    listed = subprocess.run([*_ASSAY, "job", "list", "--json"], check=True, capture_output=True).stdout
    return {
        "jobs": json.loads(listed)["jobs"],
        "models": [json.loads((each / "assay.json").read_text()) for each in models],
    }


def archive(home: Path, roots: tuple[str, ...], path: Path) -> None:
    """Leaves out logs, caches and IPFS, which name this machine or are made anew. Only the solver keeps the models."""
    # xz packs the chain far better than gzip does.
    chain = home / "devnet/chain.json.gz"
    chain.write_bytes(gzip.compress(gzip.decompress(chain.read_bytes()), compresslevel=0, mtime=0))
    record = home / "devnet/devnet.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"rpc_port": 0, "swarm_port": 0}, indent=1) + "\n")

    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uname, entry.gname, entry.mtime = "", "", 0
        return entry

    files = [each for pattern in _KEPT for each in home.glob(pattern)]
    files += [each for each in home.glob(f"{_SOLVER}/node/store/*") if each.name.endswith(roots)]
    small = (each for each in home.glob("builder/store/*") if each.stat().st_size <= _LARGEST_FILE_BYTES)
    files += [each for each in small if not each.name.endswith(roots)]
    with tarfile.open(path, "w:xz") as packed:
        for file in sorted(files):
            packed.add(file, file.relative_to(home), filter=anonymous)


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        inputs, home = shutil.copytree(folder, Path(scratch, "inputs")), Path(scratch, "home")
        os.environ.update(ASSAY_HOME=str(home), ETH_PASSWORD=str(home / "keys/owner.password"))
        # The devnet makes two staked homes. The verifier's keys become this home's.
        with devnet(home, nodes=1):
            pass
        shutil.move(home / "devnet/nodes/verifier-1/keys", home / "keys")
        with devnet(home, nodes=0):
            skip(CENTURY_S)
            subprocess.run([*_ASSAY, "devnet", "fund"], check=True)
            seen = trade(inputs / "job.toml", home, home / _SOLVER)
        (folder / "market.json").write_text(json.dumps(seen, indent=1) + "\n")
        archive(home, tuple(each["model_root"].removeprefix("0x") for each in seen["models"]), folder / "market.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
