"""How a fall passes down to the work that was built on it, as in contracts/Standings.sol."""

from collections.abc import Iterable, Mapping

from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Attempt, Edge, Standing, Status
from assay_protocol.snapshot import Snapshot

_CAN_FALL = Status.CLAIMED, Status.DROPPED


def maker_of(state: Snapshot, edge: Edge) -> Attempt:
    """The attempt whose fate a child shares: its parent, or the last appeal of a parent that it needed."""
    return state.attempts[edge.parent] if edge.optional else state.last_appeal(edge.parent)


def awaits_appeal(attempt: Attempt) -> bool:
    """Whether it is convicted, and that is not yet final. Only a last appeal, or a claim with none, is asked."""
    return attempt.status is Status.CONVICTED and attempt.standing is not Standing.VOID


def can_fall(state: Snapshot, edge: Edge) -> bool:
    maker = maker_of(state, edge)
    return maker.status in _CAN_FALL or (not edge.optional and awaits_appeal(maker))


def inherited_standing(state: Snapshot, attempt: Attempt, reviewed: Mapping[ClaimId, Standing] = {}) -> Standing:
    """The standing that a review would give it, once its parents have the `reviewed` ones."""
    standing, is_strict = attempt.standing, attempt.id.task in state.jobs[attempt.id.job].redone
    for edge in attempt.edges:
        maker = maker_of(state, edge)
        its = reviewed.get(maker.id, maker.standing)
        if its is Standing.VOID and not edge.optional:
            return Standing.VOID
        has_changed = its is not Standing.CURRENT or (edge.optional and maker.status is Status.CONVICTED)
        if has_changed and (is_strict or not edge.tolerant):
            standing = max(standing, Standing.STALE)
    return standing


def true_standings(
    state: Snapshot, attempts: Iterable[Attempt], void: Iterable[ClaimId] = ()
) -> dict[ClaimId, Standing]:
    """The standings of these attempts and their ancestors once they are reviewed, parents first, supposing that the
    `void` ones are. Any others that have ended are left out."""
    ancestors, found = list(attempts), dict[ClaimId, Attempt]()
    while ancestors:
        if (each := ancestors.pop()).is_unsettled and each.id not in found:
            found[each.id] = each
            ancestors += [maker_of(state, edge) for edge in each.edges]
    standings = dict.fromkeys(void, Standing.VOID)
    for claim in sorted(found.keys() - standings.keys()):
        standings[claim] = inherited_standing(state, found[claim], standings)
    return standings


def to_review(state: Snapshot, job: int) -> list[Attempt]:
    """The attempts that a review would demote, parents first."""
    record = state.jobs[job]
    if not record.dropped and not any(each.is_convicted for each in record.collaterals.values()):
        return []
    standings = true_standings(state, (each for each in state.active() if each.id.job == job))
    return [state.attempts[claim] for claim, standing in standings.items() if standing > state.attempts[claim].standing]


def needed_by(state: Snapshot, attempts: Iterable[Attempt]) -> dict[ClaimId, Attempt]:
    """The claims whose fall would void any of these attempts, each by its own number and not its appeal's."""
    waiting, found = list(attempts), dict[ClaimId, Attempt]()
    while waiting:
        for edge in waiting.pop().edges:
            if not edge.optional and edge.parent not in found and can_fall(state, edge):
                waiting.append(found.setdefault(edge.parent, state.attempts[edge.parent]))
    return found


def to_forfeit(state: Snapshot, job: int) -> list[Attempt]:
    """The claims of convicted solvers that no other solver's work needs. Their own pay covers their reruns."""
    record = state.jobs[job]
    if not any(each.is_convicted for each in record.collaterals.values()):
        return []
    unsettled = [each for each in state.unsettled() if each.id.job == job]
    needed = needed_by(state, (each for each in unsettled if not record.is_convicted(each.solver)))
    unbacked = (each for each in unsettled if each.status is Status.CLAIMED and record.is_convicted(each.solver))
    return [each for each in unbacked if each.id.on_appeal(0) not in needed]
