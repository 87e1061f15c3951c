"""Holds the settings that an operator chooses for a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from assay_node.decision_inputs import Decide
from assay_node.refusal_list import RefusalList
from assay_node.risk_policy import Policy
from assay_node.service.data_dir import DataDir
from assay_node.service.networking import NetworkSettings
from assay_node.worker_main import WorkerSettings


@dataclass(frozen=True)
class Role:
    name: str
    decide: Decide
    worker: Sequence[str]
    is_staked: bool = True


@dataclass(frozen=True)
class NodeSettings:
    role: Role
    data_dir: DataDir
    network: NetworkSettings
    policy: Policy
    settings: WorkerSettings
    """The address of IPFS is filled in once that is running."""
    token_price: Fraction
    """In gas coins."""
    metrics_port: int
    poll_s: float
    grace_s: float
    refusal_list: Callable[[], RefusalList] = RefusalList
    """It is called in every pass."""
    relays: Sequence[str] = ()
    """The operator's own relays of the beacon."""
    uses_listed_relays: bool = True
    """Whether those that the deployment lists are asked too."""
