"""Works out who may read a job that is about to be posted, from its `[privacy]` table and its lanes' cards."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from assay.market.privacy.admission import Guests, guests_of
from assay.training.federation.federated_compiler import FederatedJob
from assay.training.federation.lane_card import LaneCard
from assay.training.job_compiler import CompiledJob
from assay_protocol.chain import Chain
from assay_protocol.contract_records import JobTerms


@dataclass(frozen=True)
class JobAccess:
    """The defaults are those of a public job."""

    is_private: bool = False
    bond: int = 0
    guests: Guests = field(default_factory=dict)
    """The accounts that the job file names, and each lane's holder and readers."""
    cards: Sequence[LaneCard] = ()
    """Only a federated job has any."""

    def restrict(self, chain: Chain, terms: JobTerms) -> JobTerms:
        """Adds a private job's bond, and the contract that admits its nodes."""
        if not self.is_private:
            return terms
        gate = chain.deployment.address("Federations" if self.cards else "Admissions")
        return terms._replace(gate=gate, bond=self.bond)


def access_of(compiled: CompiledJob) -> JobAccess:
    if (table := compiled.job.privacy) is None:
        return JobAccess()
    cards = compiled.cards if isinstance(compiled, FederatedJob) else []
    holders, readers = [card.holder for card in cards], [each for card in cards for each in card.readers]
    guests = guests_of([*table.solvers, *holders], [*table.verifiers, *readers], table.readers)
    return JobAccess(True, table.bond_units, guests, cards)
