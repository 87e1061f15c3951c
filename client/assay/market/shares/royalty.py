"""Pays an inference's royalty to the holders of its model's shares. No contract can force that payment."""

from dataclasses import dataclass, replace
from pathlib import Path

from assay.chain.transactor import Transactor
from assay.market.shares.api import paying
from assay.market.shares.holdings import HoldingsReader
from assay.models.provenance import record_in
from assay.util.amounts import show_part, show_tokens
from assay_protocol.contract_records import BASIS_POINTS
from assay_protocol.errors import RevertError


@dataclass(frozen=True)
class Royalty:
    transactor: Transactor
    model: int
    """The job that made it."""
    points: int

    @staticmethod
    def on(model: str | Path, transactor: Transactor) -> "Royalty | None":
        """Finds a model's royalty. Its folder only names its job: the chain says what that asks, and who gets it."""
        record, deployment = record_in(model), transactor.chain.deployment
        if (record.get("chain_id"), record.get("market")) != (deployment.chain_id, deployment.address("Market")):
            if record.get("royalty"):
                transactor.warn("this model asks a royalty on another network, so none is paid here")
            return None
        transactor.indexer.sync()
        job = transactor.indexer.state.jobs.get(number) if type(number := record.get("job")) is int else None
        if job is None or job.shares is None or not job.shares.royalty:
            return None
        royalty = Royalty(transactor, job.id, job.shares.royalty)
        reader = royalty._reader()
        return None if reader.is_final and not reader.supply else royalty

    def of(self, price: int) -> int:
        return self.transactor.chain.deployment.round_up(price * self.points // BASIS_POINTS)

    def note(self, price: int) -> str:
        part, most = show_part(self.points / BASIS_POINTS), show_tokens(self.of(price), self.transactor.symbol)
        return (
            f"then pay the holders of job {self.model}'s shares a royalty of {part} of the text's price, "
            f"{most} at most, and the gas for that"
        )

    def paid_for(self, inference: int) -> int:
        return int(self.transactor.chain.read(self._reader().call("paidFor", self.transactor.owner, inference)))

    def pay(self, inference: int, price: int) -> int:
        """Returns what has been paid for that job, now or before. It does not ask."""
        if not self.paid_for(inference) and (amount := self.of(price)):
            steps = paying(self.transactor, self._reader(), amount, inference)
            try:
                replace(self.transactor, confirm=lambda _: None).carry_out(steps)
            except RevertError as error:
                # An earlier run may have left its payment on its way.
                if error.name != "AlreadyPaid":
                    raise
        return self.paid_for(inference)

    def _reader(self) -> HoldingsReader:
        indexer = self.transactor.indexer
        return HoldingsReader(self.transactor.chain, indexer.job(self.model), indexer.state.block.number)
