"""Runs one of the demo's nodes. It reads its key and settings from stdin, and ends when that closes."""

import json
import logging
import sys
import threading
from fractions import Fraction
from pathlib import Path

from eth_account import Account
from pydantic import BaseModel

from assay.devnet.demo.behaviours import BEHAVIOURS
from assay_node.daemon import Daemon
from assay_node.risk_policy import Policy
from assay_node.signals import exit_on_termination
from assay_node.worker_main import WorkerSettings
from assay_node.worker_pool import SubprocessPool
from assay_protocol.atomic_files import write_atomically
from assay_protocol.chain import Chain, connect
from assay_protocol.claims import Address
from assay_protocol.deployment import Deployment
from assay_protocol.plan import MAX_PERIOD_S

# There is one job, and waiting costs nothing.
# A solver counts a share as worth no more than the price of the work that earns it.
_POLICY = Policy(
    longest_window_s=MAX_PERIOD_S,
    longest_job_s=MAX_PERIOD_S,
    greatest_share=Fraction(1),
    share_values={None: 1 << 96},
    skips_leases=True,
)


class NodeArguments(BaseModel):
    name: str
    behaviour: str
    worker_arguments: tuple[str, ...]
    key: str
    owner: Address
    rpc_url: str
    deployment: Path
    settings: WorkerSettings
    poll_s: float
    idle_file: Path
    """The file in which the node says whether it is idle, and until when."""


def main() -> None:
    exit_on_termination()
    arguments = NodeArguments.model_validate_json(sys.stdin.buffer.readline())
    logging.basicConfig(format=f"{arguments.name}: %(message)s")
    chain = Chain(connect(arguments.rpc_url), Deployment.model_validate_json(arguments.deployment.read_bytes()))
    behaviour = BEHAVIOURS[arguments.behaviour]
    workers = SubprocessPool((*behaviour.worker, *arguments.worker_arguments), arguments.settings)
    daemon = Daemon(chain, Account.from_key(arguments.key), behaviour.decide, workers, _POLICY, arguments.owner)

    # The raw stream has no lock for this thread to hold while the interpreter exits.
    listener = threading.Thread(target=open(0, "rb", buffering=0, closefd=False).read, daemon=True)  # noqa: SIM115
    listener.start()

    def after_step() -> bool:
        write_atomically(arguments.idle_file, json.dumps(daemon.idle).encode())
        return listener.is_alive()

    daemon.run(arguments.poll_s, after_step)


if __name__ == "__main__":
    main()
