"""All that an operator chooses for a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from assay_node.policy import Policy
from assay_node.refusing import RefusalList
from assay_node.service.presence import Network
from assay_node.service.quarters import Quarters
from assay_node.view import Decide
from assay_node.worker import WorkerSettings


@dataclass(frozen=True)
class Role:
    name: str
    decide: Decide
    worker: Sequence[str]
    is_staked: bool = True


@dataclass(frozen=True)
class Setup:
    role: Role
    quarters: Quarters
    network: Network
    policy: Policy
    settings: WorkerSettings
    """The address of IPFS is filled in once that is running."""
    token_price: Fraction
    """In gas coins."""
    metrics_port: int
    poll_s: float
    grace_s: float
    refusal_list: Callable[[], RefusalList] = RefusalList
    """It is asked in every pass."""
