"""Writes one file of each stored kind into a folder of tests/golden that has a job.toml.

    .venv/bin/python scripts/write_golden.py tests/golden/N

Run it once, for a new format. A released folder is never written again.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import assay
from assay import builder
from assay.access import deployment_text
from assay.data.reading import check_sources
from assay.federation.table import FederationTable
from assay.home import scratch_folder
from assay.jobfile import load_job
from assay.jobs.order import order_for
from assay.localnet.network import localnet
from assay_protocol import codec
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import Store

SEALING_KEY = bytes(range(32))


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uname, entry.gname, entry.mtime = "", "", 0
    return entry


def main(folder: Path) -> None:
    job = load_job(folder / "job.toml")
    order = order_for(job, check_sources(job), builder.FULL_REPLAY, print)
    with scratch_folder("golden") as scratch, localnet(scratch) as network:
        store = Store(scratch / "store", Ipfs(network.ipfs_address, 10))
        order.publish(store)
        (scratch / "store" / "deployment.json").write_text(deployment_text(network.chain.deployment))
        with tarfile.open(folder / "stored.tar.xz", "w:xz") as archive:
            archive.add(scratch / "store", ".", filter=_anonymous)
        (folder / "manifest.json").write_bytes(order.manifest.model_dump_json().encode())
        trained = assay.run_job(job, scratch / "out")
        shutil.copy(scratch / "out" / "assay.json", folder)
        federated = job.model_copy(update={"federation": FederationTable()})
        lane = assay.commit_lane(federated, folder / "text.txt", scratch / "lane", holder="0x" + "12" * 20)
        shutil.copytree(lane.folder, folder / "lane")
    (folder / "sealed").write_bytes(codec.pack(b"a sealed value", SEALING_KEY))
    roots = {"plan": order.plan.root.hex(), "model": trained.model_root, "output": order.manifest.model[0]}
    (folder / "roots.json").write_text(json.dumps(roots, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
