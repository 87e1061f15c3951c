"""Describes the chain's events in words, from public information alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from assay.chain.erc20 import OWN_TOKEN
from assay.market.bisection_report import recomputed, subject_of
from assay.util.amounts import round_tokens
from assay_protocol.chain import Event
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Attempt, Dispute, Form, Outcome, Standing, Status, Turn
from assay_protocol.snapshot import Snapshot

_ENDINGS = {
    Outcome.DEFENDER_LATE: "The defender has made no legal move, and its clock runs out",
    Outcome.CHALLENGER_LATE: "The challenger's clock runs out",
    Outcome.MOOT: "The claim has fallen already, so this dispute ends and its bond goes back",
}


def tokens(amount: int) -> str:
    return round_tokens(amount, OWN_TOKEN.symbol)


class Narrator:
    def __init__(
        self, names: Mapping[Address, str], labels: Sequence[str], loss_of: Callable[[Attempt], float | None]
    ) -> None:
        self._names, self._labels, self._loss_of = names, labels, loss_of
        self._drawn: dict[ClaimId, str] = {}
        self._collaterals: dict[Address, int] = {}
        self._is_paused = self._is_redone = False

    def tell(self, state: Snapshot, events: Sequence[Event]) -> Iterator[str]:
        """Claims that settle or are forfeited together get one line, before all else in their transaction."""
        for _, group in groupby(events, key=lambda each: each.transaction):
            together = list(group)
            yield from self._of_settlement(state, [each for each in together if each.name == "Settled"])
            if not any("dispute" in each.fields for each in together):
                yield from self._of_forfeit(state, [each for each in together if each.name == "Convicted"])
            yield from filter(None, (self._of_event(state, each) for each in together))

    def _of_forfeit(self, state: Snapshot, events: list[Event]) -> Iterator[str]:
        if not (fallen := [state.attempts[ClaimId.unpack(each.fields["claim"])] for each in events]):
            return
        solver, task = self._names[fallen[0].solver], self._label(fallen[0].id)
        if fallen[0].lost_deposit:
            yield f"No rerun has matched the withheld claim of {task}, so it counts as false"
        else:
            claims = f"{len(fallen)} more of its claims are" if fallen[1:] else f"its claim of {task} is"
            yield f"{solver} has no collateral left, so {claims} forfeited with no dispute, to be run again"

    def _of_settlement(self, state: Snapshot, events: list[Event]) -> Iterator[str]:
        if not events:
            return
        if self._is_paused:
            self._is_paused = False
            yield "The pause ends with no call for a redo, so the work that still stands is kept"
        settled = [(state.attempts[ClaimId.unpack(each.fields["claim"])], each.fields["reward"]) for each in events]
        count, pay = len(settled), tokens(sum(reward for _, reward in settled))
        claims = (
            f"{count} claims settle in one transaction"
            if count > 1
            else f"The claim of {self._label(settled[0][0].id)} settles"
        )
        yield f"{claims}, for {pay}"
        if displaced := [reward for each, reward in settled if each.standing is not Standing.CURRENT and reward]:
            yield f"  {tokens(sum(displaced))} of that is for work that had to be run again, at the cheat's cost"

    def _of_event(self, state: Snapshot, event: Event) -> str | None:
        fields = event.fields
        if "dispute" in fields:
            return self._of_dispute(state.disputes[fields["dispute"]], event)
        if "claim" in fields:
            return self._of_attempt(state.attempts[ClaimId.unpack(fields["claim"])], event)
        match event.name:
            case "Staked":
                return f"{self._names[fields['owner']]} stakes {tokens(fields['amount'])}"
            case "CollateralSet":
                before, self._collaterals[fields["solver"]] = (
                    self._collaterals.get(fields["solver"], 0),
                    fields["stake"],
                )
                locks = f"{self._names[fields['solver']]} locks {tokens(fields['stake'])} as collateral"
                return f"{locks}, which backs all its claims in the job" if fields["stake"] > before else None
            case "CollateralFreed" if self._collaterals.pop(fields["solver"], 0):
                return f"{self._names[fields['solver']]} has no claim left open, and its collateral is free"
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
                return "A node finds harm, and calls for a redo: the newest work is run again, at the cheat's cost"
            case "Closed":
                return f"The result has settled, so the job closes. The builder gets {tokens(fields['refund'])} back"
            case "Withdrawn":
                return f"{self._names[fields['account']]} withdraws {tokens(fields['amount'])}"
        return None

    def _label(self, claim: ClaimId) -> str:
        number = claim.on_appeal(0).attempt
        return self._labels[claim.task] + (f" (attempt {number})" if number > 1 else "")

    def _of_attempt(self, attempt: Attempt, event: Event) -> str | None:
        solver, task, fields = self._names[attempt.solver], self._label(attempt.id), event.fields
        match event.name:
            case "Leased" if fields["deadline"]:
                return f"{solver} leases {task}"
            case "Claimed":
                loss = self._loss_of(attempt)
                how = "" if attempt.form is Form.LEASED else " with no lease"
                return f"{solver} claims {task}{how}" + ("" if loss is None else f". Its loss is {loss:.3f}")
            case "Attested":
                return f"{self._drawn[attempt.id]} attests to {task}"
            case "Drawn":
                self._drawn[attempt.id] = self._names.get(fields["verifier"], "Nobody")
            case "AttesterConvicted":
                return f"{self._names[fields['verifier']]} is convicted, and loses {tokens(fields['slashed'])}"
            case "Reported":
                return f"{self._names[fields['verifier']]} cannot fetch {task}, and reports it"
            case "Dropped":
                return f"Over half of the verifiers' stake has reported it, so the claim is dropped and {task} reopens"
            case "Forfeited":
                return f"{solver} loses its deposit of {tokens(fields['deposit'])}"
            case "Released":
                why = (
                    "it rested on a false one"
                    if attempt.standing is Standing.VOID
                    else "the rerun gave the same result"
                )
                return f"{solver}'s withheld claim of {task} ends unpaid, with no conviction, as {why}"
            case "Appealed":
                return f"{solver} finds the convicted claim of {task} true, and appeals: it now backs that claim itself"
            case "SetAside":
                return (
                    f"  {solver} is not paid for {task}, as the cheat's loss covers no more. The pay goes to the rerun"
                )
            case "Demoted" if attempt.status is Status.CONVICTED:
                return f"Nobody has appealed the conviction of {task}, so it is final"
            case "Demoted" if fields["standing"] == Standing.VOID:
                return f"{solver}'s work on {task} rests on the false claim. It will be run again"
            case "Demoted" if self._is_redone:
                return f"{solver}'s work on {task} started from spoiled weights. It will be run again"
            case "Demoted":
                return f"{solver}'s work on {task} has lost an input. It will be run again"
            case "Expired":
                return f"{solver} lets go of {task}"
            case "Convicted" if fields["slashed"]:
                slashed = tokens(fields["slashed"])
                return f"{solver} is convicted. It loses its collateral of {slashed}, and all pay that has not settled"
        return None

    def _of_dispute(self, dispute: Dispute, event: Event) -> str | None:
        challenger, fields = self._names[dispute.challenger], event.fields
        if event.name == "Challenged":
            subject = f"segment {dispute.segment + 1} of {self._label(dispute.claim)}"
            defender = self._names[dispute.defender] + ("'s attestation" if dispute.subject.attestation else "")
            return f"{challenger} gets other bits for {subject}, and challenges {defender.replace('The ', 'the ')}"
        if event.name == "Rewarded":
            return (
                f"  {self._names[fields['finder']]} gets {tokens(fields['bounty'])} of that as a bounty"
                if fields["bounty"]
                else None
            )
        if event.name == "Moved":
            is_narrower = fields["turn"] == Turn.DEFENDER
            return f"  In dispute: {subject_of(fields['position'])}" if is_narrower else None
        if (number := recomputed(dispute)) is None:
            return f"  {_ENDINGS[Outcome(fields['outcome'])]}"
        return f"  The contract recomputes it: {number.computed}. The claim has {number.claimed}"
