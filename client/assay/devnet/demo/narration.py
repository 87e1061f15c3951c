"""Describes the chain's events in words, from public information alone."""

from collections.abc import Callable, Mapping

from assay.chain.erc20 import OWN_TOKEN
from assay.market.bisection_report import recomputed, subject_of
from assay.util.amounts import round_tokens
from assay_protocol.chain import Event
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Attempt, Dispute, Outcome, Standing, Turn
from assay_protocol.snapshot import Snapshot

_ENDINGS = {
    Outcome.DEFENDER_LATE: "The defender has made no legal move, and its clock runs out",
    Outcome.CHALLENGER_LATE: "The challenger's clock runs out",
    Outcome.MOOT: "Another dispute has convicted already, so this one ends",
}


def tokens(amount: int) -> str:
    return round_tokens(amount, OWN_TOKEN.symbol)


class Narrator:
    def __init__(
        self, names: Mapping[Address, str], labels: list[str], loss_of: Callable[[Attempt], float | None]
    ) -> None:
        self._names, self._labels, self._loss_of = names, labels, loss_of
        self._drawn: dict[ClaimId, str] = {}
        self._is_paused = self._is_redone = False

    def tell(self, state: Snapshot, event: Event) -> str | None:
        fields = event.fields
        if "dispute" in fields:
            return self._of_dispute(state.disputes[fields["dispute"]], event)
        if "claim" in fields:
            return self._of_attempt(state.attempts[ClaimId.unpack(fields["claim"])], event)
        match event.name:
            case "Staked":
                return f"{self._names[fields['owner']]} stakes {tokens(fields['amount'])}"
            case "Enlisted":
                return f"{self._names[fields['verifier']]} takes a seat in the job"
            case "Retired":
                return f"{self._names[fields['verifier']]} is taken out of the job's draws"
            case "Sealed":
                return f"{self._names[fields['owner']]} posts a sealed bond, so that nobody can copy its challenge"
            case "Funded":
                return f"The builder puts {tokens(fields['amount'])} in escrow"
            case "Paused":
                self._is_paused = True
                return "Settlement pauses, while the nodes run the spoiled tasks again and measure the harm"
            case "Redone":
                self._is_paused, self._is_redone = False, True
                return (
                    "A node calls for a redo. All that was built on the false claim is run again, at the cheat's cost"
                )
            case "Closed":
                return f"The result has settled, so the job closes. The builder gets {tokens(fields['refund'])} back"
            case "Withdrawn":
                return f"{self._names[fields['account']]} withdraws {tokens(fields['amount'])}"
        return None

    def _label(self, claim: ClaimId) -> str:
        return self._labels[claim.task] + (f" (attempt {claim.attempt})" if claim.attempt > 1 else "")

    def _of_attempt(self, attempt: Attempt, event: Event) -> str | None:
        solver, task, fields = self._names[attempt.solver], self._label(attempt.id), event.fields
        match event.name:
            case "Leased":
                return f"{solver} leases {task}"
            case "Claimed":
                loss = self._loss_of(attempt)
                return f"{solver} claims {task}" + ("" if loss is None else f", with loss {loss:.3f}")
            case "Attested":
                return f"{self._drawn[attempt.id]} attests to {task}"
            case "Drawn":
                self._drawn[attempt.id] = self._names.get(fields["verifier"], "Nobody")
            case "AttesterConvicted":
                return f"{self._names[fields['verifier']]} is convicted, and slashed {tokens(fields['slashed'])}"
            case "Reported":
                return f"{self._names[fields['verifier']]} cannot fetch {task}, and reports it"
            case "Dropped":
                return f"Over half of the verifiers' stake has reported it, so the claim is dropped and {task} reopens"
            case "Forfeited":
                return f"{solver} loses its deposit of {tokens(fields['deposit'])}"
            case "Released":
                return f"{solver}'s stake is free, as the rerun of {task} has settled"
            case "Demoted" if fields["standing"] == Standing.VOID:
                return f"{solver}'s work on {task} rests on the false claim. It will be run again"
            case "Demoted" if self._is_redone:
                return f"{solver}'s work on {task} started from spoiled weights. It is paid, and will be run again"
            case "Demoted":
                return f"{solver}'s work on {task} has lost an input. It will be run again"
            case "Settled" if self._is_paused:
                self._is_paused = False
                return "The pause ends with no call for a redo, so the work that still stands is kept"
            case "Expired":
                return f"{solver} lets go of {task}"
            case "Convicted":
                return f"{solver} is convicted, and slashed {tokens(fields['slashed'])}"
        return None

    def _of_dispute(self, dispute: Dispute, event: Event) -> str | None:
        challenger, fields = self._names[dispute.challenger], event.fields
        if event.name == "Challenged":
            subject = f"segment {dispute.segment + 1} of {self._label(dispute.claim)}"
            defender = self._names[dispute.defender] + ("'s attestation" if dispute.subject.attestation else "")
            return f"{challenger} gets other bits for {subject}, and challenges {defender.replace('The ', 'the ')}"
        if event.name == "Rewarded":
            return f"  {self._names[fields['finder']]} gets {tokens(fields['bounty'])} of that"
        if event.name == "Moved":
            is_narrower = fields["turn"] == Turn.DEFENDER
            return f"  In dispute: {subject_of(fields['position'])}" if is_narrower else None
        if (number := recomputed(dispute)) is None:
            return f"  {_ENDINGS[Outcome(fields['outcome'])]}"
        return f"  The contract recomputes it: {number.computed}. The claim has {number.claimed}"
