"""What a verifier asks of its workers."""

from dataclasses import dataclass

from assay_engine.commitments import state_root, tensor_root
from assay_engine.merkle import Root
from assay_engine.tensor import Bundles
from assay_node.questions import Move, Question
from assay_node.workbench import Exhibit, Workbench
from assay_protocol.statements import witness_index
from assay_protocol.store import STATE


@dataclass(frozen=True)
class Finding:
    wrong_segment: int | None = None
    witnesses: tuple[Root, ...] = ()


@dataclass(frozen=True)
class Replay(Question[Finding]):
    """Replays sampled segments. Where a checkpoint is withheld, it replays its way there."""

    exhibit: Exhibit
    sample: tuple[tuple[int, bytes], ...]
    """Each segment, in order, with the seed of its witness."""

    def answer(self, bench: Workbench) -> Finding:
        exhibit, machine, computation = self.exhibit, bench.machine, bench.load(self.exhibit.brief)
        state: Bundles = []
        reached, witnesses = 0, []
        for sampled, seed in self.sample:
            if sampled > reached and (fetched := bench.checkpoint(exhibit, computation, sampled)):
                reached, state = sampled, fetched
            for segment in range(reached, sampled + 1):
                # A dispute starts from this state, so it must not depend on the solver's serving it.
                bench.store.put(STATE, state)
                steps = computation.segment(segment, exhibit.segments)
                before_last = machine.advance(computation, state, steps[:-1], spend=True)
                state = machine.advance(computation, before_last, steps[-1:])
                if state_root(state) != exhibit.result.boundaries[segment + 1]:
                    return Finding(wrong_segment=segment)
            index = witness_index(seed, len(computation.program_at(steps[-1]).body))
            witnesses.append(tensor_root(machine.probe(computation, before_last, steps[-1], [index])[0]))
            reached = sampled + 1
        return Finding(witnesses=tuple(witnesses))


class Pick(Move[int]):
    def answer(self, bench: Workbench) -> int:
        return bench.player(self.exhibit, self.segment).pick(self.history)
