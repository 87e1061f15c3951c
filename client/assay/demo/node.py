"""One of the demo's solvers or verifiers. It reads its key and settings from stdin, and ends when that closes."""

import logging
import sys
import threading
from fractions import Fraction
from pathlib import Path
from typing import Literal

from eth_account import Account
from pydantic import BaseModel

from assay_node import solver
from assay_node.answers import Workers
from assay_node.daemon import Daemon
from assay_node.policy import Policy
from assay_node.processes import exit_on_termination
from assay_node.worker import WorkerSettings
from assay_protocol.chain import Chain, Deployment
from assay_protocol.plan import MAX_PERIOD_S
from assay_verifier import verifier

_POLL_S = 0.15
# There is one job, and waiting costs nothing.
_POLICY = Policy(longest_window_s=MAX_PERIOD_S, longest_job_s=MAX_PERIOD_S, greatest_share=Fraction(1))


class Orders(BaseModel):
    name: str
    role: Literal["solver", "verifier"]
    key: str
    rpc_url: str
    deployment: Path
    worker: tuple[str, ...]
    settings: WorkerSettings


def main() -> None:
    exit_on_termination()
    orders = Orders.model_validate_json(sys.stdin.buffer.readline())
    logging.basicConfig(format=f"{orders.name}: %(message)s")
    chain = Chain(orders.rpc_url, Deployment.model_validate_json(orders.deployment.read_bytes()))
    account = Account.from_key(orders.key)

    # The raw stream has no lock for this thread to hold while the interpreter exits.
    listener = threading.Thread(target=open(0, "rb", buffering=0, closefd=False).read, daemon=True)  # noqa: SIM115
    listener.start()
    decide = solver.decide if orders.role == "solver" else verifier.decide
    daemon = Daemon(chain, account, decide, Workers(orders.worker, orders.settings), _POLICY)
    daemon.run(_POLL_S, should_stop=lambda: not listener.is_alive())


if __name__ == "__main__":
    main()
