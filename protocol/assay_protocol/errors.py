"""What can go wrong between a node and the chain, IPFS or a stranger's job."""

from assay_engine.errors import AssayError


class UnavailableError(AssayError):
    """Data that could not be fetched, or that does not match its root."""


class InvalidPlanError(AssayError):
    """A plan or task that the contracts would refuse, or that could not be refereed."""


class ChainError(AssayError):
    """The chain's endpoint did not answer as it should."""


class RevertError(AssayError):
    """A call that a contract refused."""

    def __init__(self, call: str, name: str, values: tuple[object, ...] = ()) -> None:
        super().__init__(f"{call} reverted with {name}({', '.join(map(repr, values))})")
        self.name, self.values = name, values
