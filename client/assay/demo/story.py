"""Tells what happens on chain, in words. It knows only what any onlooker could."""

from collections.abc import Callable, Mapping

import eth_abi
import numpy as np

from assay_engine.encoding import decode_instruction
from assay_engine.isa import Instruction
from assay_protocol.chain import Event
from assay_protocol.ledger import Snapshot
from assay_protocol.position import Phase, Position
from assay_protocol.records import Attempt, Dispute, Outcome, Standing, Turn
from assay_protocol.statements import Address, ClaimId


def tokens(amount: int) -> str:
    return f"{amount / 10**18:,.2f} ASY"


class Story:
    def __init__(
        self, names: Mapping[Address, str], labels: list[str], loss_of: Callable[[Attempt], float | None]
    ) -> None:
        self._names, self._labels, self._loss_of = names, labels, loss_of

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
            case "Funded":
                return f"The builder puts {tokens(fields['amount'])} in escrow"
            case "Closed":
                return f"Every claim has settled. The builder closes the job and gets {tokens(fields['refund'])} back"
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
                return f"{self._names[attempt.claim.audit.verifier]} has replayed {task}, and attests"
            case "Demoted" if fields["standing"] == Standing.VOID:
                return f"{solver}'s work on {task} rests on the false claim. It will be run again"
            case "Demoted":
                return f"{solver}'s work on {task} has lost an input. It will be run again"
            case "Expired":
                return f"{solver} lets go of {task}"
            case "Convicted":
                bounty = f"{tokens(fields['bounty'])} of it goes to {self._names[fields['finder']]}"
                return f"{solver} is convicted, and slashed {tokens(fields['slashed'])}. {bounty}"
        return None

    def _of_dispute(self, dispute: Dispute, event: Event) -> str | None:
        challenger, fields = self._names[dispute.challenger], event.fields
        if event.name == "Challenged":
            subject = f"segment {dispute.segment + 1} of {self._label(dispute.claim)}"
            return f"{challenger} gets other bits for {subject}, and challenges {self._names[dispute.defender]}"
        if event.name == "Moved":
            is_narrower = fields["turn"] == Turn.DEFENDER
            return f"  In dispute: {_subject(Position.decode(fields['position']))}" if is_narrower else None
        if not dispute.finding:
            return f"  The dispute ends: {Outcome(fields['outcome']).name.lower().replace('_', ' ')}"
        instruction = decode_instruction(Position.decode(dispute.positions[-1]).instruction)
        claimed, right = (_number(bits, instruction) for bits in eth_abi.decode(["uint256"] * 2, dispute.finding))
        return f"  The contract recomputes it: {right}. The claim has {claimed}"


def _subject(position: Position) -> str:
    start, count = position.start, position.count
    match position.phase:
        case Phase.STEPS:
            return f"steps {start} to {start + count - 1}"
        case Phase.STEP:
            return f"step {start}"
        case Phase.LIST | Phase.INSTRUCTIONS:
            return f"instructions {start:,} to {start + count - 1:,}"
        case Phase.TENSOR:
            return f"instruction {position.index:,}"
        case Phase.CHUNKS:
            return f"chunks {start:,} to {start + count - 1:,} of its result"
        case Phase.CHUNK:
            return f"chunk {start:,} of its result"
        case Phase.ELEMENT:
            instruction = decode_instruction(position.instruction)
            shape = " x ".join(map(str, instruction.shape)) or "1"
            return f"element {start:,} of {shape}, one {instruction.dtype.name.lower()} {instruction.op.name.lower()}"


def _number(bits: int, instruction: Instruction) -> str:
    size = instruction.dtype.size_bytes
    return f"{np.frombuffer(bits.to_bytes(size, 'little'), instruction.dtype.numpy)[0]!s} (0x{bits:0{2 * size}x})"
