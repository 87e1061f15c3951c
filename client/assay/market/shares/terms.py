"""The terms of a job's shares, and the call that fixes them."""

from dataclasses import dataclass

from assay.chain.staking import TransactionStep
from assay.config.job_file import PaymentTable
from assay.util.amounts import show_part
from assay_protocol.chain import Call
from assay_protocol.contract_records import BASIS_POINTS, Job

_OPEN_GAS = 200_000


@dataclass(frozen=True)
class ShareTerms:
    """The first three are as in a job file's `[payment]`."""

    equity: float
    royalty: float
    founder: float
    address: str | None = None
    """Of the ERC-20, once the shares are opened."""

    @staticmethod
    def asked(payment: PaymentTable) -> "ShareTerms | None":
        parts = payment.equity, payment.royalty, payment.founder
        return ShareTerms(*parts) if any(parts) else None

    @staticmethod
    def of(job: Job) -> "ShareTerms | None":
        equity = job.terms.equity / BASIS_POINTS
        if (shares := job.shares) is None:
            return ShareTerms(equity, 0, 0) if equity else None
        return ShareTerms(equity, shares.royalty / BASIS_POINTS, shares.founder / BASIS_POINTS, shares.address)

    @property
    def solvers_part(self) -> float:
        """Of all the shares."""
        return self.equity * (1 - self.founder)

    def __str__(self) -> str:
        royalty = f"a royalty of {show_part(self.royalty)}" if self.royalty else "no royalty"
        pay = f"{show_part(self.equity)} of the price is paid in shares"
        return f"{pay}, so solvers get {show_part(self.solvers_part)} of the model, which asks {royalty}"


def opening(job: int, payment: PaymentTable) -> list[TransactionStep]:
    if (terms := ShareTerms.asked(payment)) is None:
        return []
    call = Call("Models", "open", (job, payment.royalty_points, payment.founder_points))
    return [TransactionStep(f"open the model's shares, for good: {terms}", call, gas=_OPEN_GAS)]


def differs(job: Job, payment: PaymentTable) -> bool:
    """Whether a job that is there already is on other terms than a job file's."""
    shares, asked = job.shares, (payment.royalty_points, payment.founder_points)
    return job.terms.equity != payment.equity_points or bool(shares and (shares.royalty, shares.founder) != asked)
