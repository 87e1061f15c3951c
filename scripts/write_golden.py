"""Writes one file of each stored kind into a folder of tests/golden that has a job.toml.

    .venv/bin/python scripts/write_golden.py tests/golden/N

Run it once, for a new format. A released file is never written again. write_golden_market.py adds a devnet with jobs.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import torch

import assay
from assay.chain.connect import deployment_text
from assay.chain.devnet_dir import DevnetDir
from assay.config.federation_table import FederationTable
from assay.config.job_file import JobFile, load_job
from assay.data.sources import check_sources
from assay.devnet.control import Devnet
from assay.devnet.local_network import localnet
from assay.devnet.node_homes import staked_home
from assay.devnet.run import DevnetNodes, start
from assay.market import job_terms
from assay.market.prepared_job import prepare_job
from assay.util.amounts import TOKEN
from assay.util.home import scratch_folder
from assay_protocol import codec
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import Store

ENCRYPTION_KEY = bytes(range(32))
STAKE = 1234 * TOKEN


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uname, entry.gname, entry.mtime = "", "", 0
    return entry


def _archive(source: Path, path: Path) -> None:
    with tarfile.open(path, "w:xz") as archive:
        archive.add(source, ".", filter=_anonymous)


def write_home(folder: Path, home: Path) -> None:
    """Keys with a stake on the home's own devnet. What names this machine, or is made anew, is left out."""
    devnet = DevnetDir(home / "devnet")
    with start(devnet, None, DevnetNodes(0, 0, 1), print):
        record = devnet.read()
        assert record
        with (network := Devnet(devnet, record)).treasury() as treasury:
            staked_home(home, network.chain, treasury, STAKE)
    devnet.write(record.model_copy(update={"rpc_port": 0, "swarm_port": 0}))
    devnet.env.unlink()
    for name in ("anvil", "kubo"):
        shutil.rmtree(devnet.path / name)
    _archive(home, folder / "home.tar.xz")


def write_mixture(folder: Path, job: JobFile, out: Path) -> list[float]:
    """Returns the log-probabilities that it gives the first four tokens, after four others."""
    training = assay.Training(method="dmoe", lanes=2, rounds=2, steps=2, batch_size=2, learning_rate=0.1)
    assay.run_job(job.model_copy(update={"training": training}), out)
    _archive(out, folder / "mixture.tar.xz")
    return assay.load_mixture(out)(torch.tensor([[97, 98, 99, 100]]))[0, -1, :4].tolist()


def main(folder: Path) -> None:
    job = load_job(folder / "job.toml")
    order = prepare_job(job, check_sources(job), job_terms.FULL_REPLAY, print)
    with scratch_folder("golden") as scratch, localnet(scratch) as network:
        store = Store(scratch / "store", Ipfs(network.ipfs_address, 10))
        order.publish(store)
        (scratch / "store" / "deployment.json").write_text(deployment_text(network.chain.deployment))
        _archive(scratch / "store", folder / "stored.tar.xz")
        (folder / "manifest.json").write_bytes(order.manifest.model_dump_json().encode())
        trained = assay.run_job(job, scratch / "out")
        shutil.copy(scratch / "out" / "assay.json", folder)
        federated = job.model_copy(update={"federation": FederationTable()})
        lane = assay.commit_lane(federated, folder / "text.txt", scratch / "lane", holder="0x" + "12" * 20)
        shutil.copytree(lane.folder, folder / "lane")
        write_home(folder, scratch / "home")
        mixed = write_mixture(folder, job, scratch / "mixture")
    (folder / "sealed").write_bytes(codec.pack(b"a sealed value", ENCRYPTION_KEY))
    roots = {"plan": order.plan.root.hex(), "model": trained.model_root, "output": order.manifest.model[0]}
    (folder / "roots.json").write_text(json.dumps(roots | {"mixed": mixed}, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
