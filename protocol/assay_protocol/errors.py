"""Errors that the chain, IPFS or an untrusted job can cause."""

from typing import TYPE_CHECKING

from assay_engine.errors import AssayError

if TYPE_CHECKING:
    from assay_protocol.chain_types import Call

# The contracts revert only with errors of their own, so in a call that moves tokens these come from the token.
_FOREIGN_ERRORS = ("Error", "UnknownError", "SafeERC20FailedOperation")
_TRANSFERS = frozenset(
    {"transfer", "approve", "stake", "withdraw", "post", "fund", "raise", "pay", "create", "reclaim"}
    | {"pledge", "unpledge", "launch", "refund", "offer", "raiseLimit"}
)


class UnavailableError(AssayError):
    """Data that could not be fetched, or that does not match its root."""


class InvalidPlanError(AssayError):
    """A plan or task that the contracts would refuse, or that could not be refereed."""


class ChainError(AssayError):
    """The chain's endpoint did not answer as it should."""


class RefusalError(ChainError):
    """The endpoint understood a request, and answered with an error."""


class ExecutionError(RefusalError):
    """A simulation that reverted, with what it returned."""

    def __init__(self, message: str, data: bytes) -> None:
        super().__init__(message)
        self.data = data


class OverloadError(ChainError):
    """A reply was too long or too slow. A smaller request may succeed."""


class RevertError(AssayError):
    """A call that a contract refused: in simulation, or on the chain if it `was_mined`."""

    def __init__(self, call: "Call", name: str, values: tuple[object, ...] = (), was_mined: bool = False) -> None:
        message = f"{call} reverted with {name}({', '.join(map(repr, values))})"
        if name in _FOREIGN_ERRORS and call.function in _TRANSFERS:
            message += (
                ". The token refused the transfer, so nothing has moved and any credit is kept. Check the balance and "
                "the allowance, and ask the token's issuer whether it is paused or has blocked one of the accounts"
            )
        super().__init__(message)
        self.call, self.name, self.values, self.was_mined = call, name, values, was_mined
