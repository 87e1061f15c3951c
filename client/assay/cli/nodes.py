"""The daemons."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from assay.cli.options import Backend, BackendName, Threads, cores


def register(app: typer.Typer) -> None:
    app.command()(whistleblow)


def whistleblow(
    deployment: Annotated[Path, typer.Option(envvar="ASSAY_DEPLOYMENT", help="The contracts' addresses and ABIs.")],
    keystore: Annotated[Path, typer.Option(envvar="ETH_KEYSTORE", help="A version 3 file. Its account pays bonds.")],
    password_file: Annotated[Path, typer.Option(envvar="ETH_PASSWORD")],
    rpc_url: Annotated[str, typer.Option(envvar="ETH_RPC_URL")] = "http://127.0.0.1:8545",
    ipfs: Annotated[str, typer.Option(help="The multiaddress of kubo's API.")] = "/ip4/127.0.0.1/tcp/5001",
    share: Annotated[float, typer.Option(min=0, max=1, help="Of claims and attestations, to replay.")] = 1.0,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
) -> None:
    """Check claims and attestations with no stake and no draw, and challenge false ones for the bounty."""
    from assay import whistleblow as daemon

    for name in ("assay", "assay_node"):
        logging.getLogger(name).setLevel(logging.INFO)
    access = daemon.Access(rpc_url, deployment, keystore, password_file, ipfs)
    daemon.whistleblow(access, share, backend.value, threads or cores())
