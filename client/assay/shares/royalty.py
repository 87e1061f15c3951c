"""The royalty that an inference pays to the holders of its model. No contract can make it pay."""

from dataclasses import dataclass, replace
from pathlib import Path

from assay.amounts import show_part, show_tokens
from assay.model_record import record_in
from assay.purse import Purse
from assay.shares.holder import paying
from assay.shares.register import Register
from assay_protocol.errors import RevertError
from assay_protocol.records import BASIS_POINTS


@dataclass(frozen=True)
class Royalty:
    purse: Purse
    model: int
    """The job that made it."""
    points: int

    @staticmethod
    def on(model: str | Path, purse: Purse) -> "Royalty | None":
        """A folder only names its job. The chain says what that asks, and who gets it."""
        record, deployment = record_in(model), purse.chain.deployment
        if (record.get("chain_id"), record.get("market")) != (deployment.chain_id, deployment.address("Market")):
            if record.get("royalty"):
                purse.warn("this model asks a royalty on another network, so none is paid here")
            return None
        purse.chronicle.sync()
        job = purse.chronicle.state.jobs.get(number) if type(number := record.get("job")) is int else None
        if job is None or job.shares is None or not job.shares.royalty:
            return None
        royalty = Royalty(purse, job.id, job.shares.royalty)
        register = royalty._register()
        return None if register.is_final and not register.supply else royalty

    def of(self, price: int) -> int:
        return price * self.points // BASIS_POINTS

    def note(self, price: int) -> str:
        part, most = show_part(self.points / BASIS_POINTS), show_tokens(self.of(price))
        return (
            f"then pay the holders of job {self.model}'s shares a royalty of {part} of the text's price, "
            f"{most} tokens at most, and the gas for that"
        )

    def paid_for(self, inference: int) -> int:
        return int(self.purse.chain.read(self._register().call("paidFor", self.purse.owner, inference)))

    def pay(self, inference: int, price: int) -> int:
        """Returns what has been paid for that job, now or before. It does not ask."""
        if not self.paid_for(inference) and (amount := self.of(price)):
            steps = paying(self.purse, self._register(), amount, inference)
            try:
                replace(self.purse, confirm=lambda _: None).carry_out(steps)
            except RevertError as error:
                # An earlier run may have left its payment on its way.
                if error.name != "AlreadyPaid":
                    raise
        return self.paid_for(inference)

    def _register(self) -> Register:
        chronicle = self.purse.chronicle
        return Register(self.purse.chain, chronicle.job(self.model), chronicle.state.block.number)
