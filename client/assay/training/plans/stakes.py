"""Works out what a claim must put at stake, and how much work that stake can pay to have done again."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

from assay_protocol.plan_rule import Rule
from assay_protocol.task import Task

# Half of a slashed stake is burned. With 8% of all work replayed, and a third of the verifiers in league with the
# cheat, that must still be more than the work saved: 40 / 2 x 8/100 x 2/3 > 1.
STAKE_PER_WORK = 40
# A quarter of a slashed stake funds reruns.
STAKE_PER_DISPLACED_WORK = 4
# That quarter also pays the audit fees of the claims that a conviction dooms, and those may be settled first.
_RESERVED_AUDITS = 2


def paid_for(leaves: Sequence[Task]) -> int:
    """The work that the compensation from a plan's least stake pays for, audits included."""
    return STAKE_PER_WORK * max(each.work for each in leaves) // STAKE_PER_DISPLACED_WORK


def audit_reserve(leaves: Sequence[Task]) -> int:
    """The part of the compensation that no displaced work may count on."""
    return _RESERVED_AUDITS * max(each.work for each in leaves)


def others_work_after(
    leaves: Sequence[Task], rule: Rule, holders: Mapping[int, tuple[Hashable, Hashable]]
) -> dict[int, int]:
    """For each leaf with a group and a holder, the work of the group's other holders after its first task."""
    groups, own = Counter[Hashable](), Counter[tuple[Hashable, Hashable]]()
    for index, holder in holders.items():
        work = leaves[index].work * len(rule.tasks_of(index))
        groups[holder[0]] += work
        own[holder] += work
    after = {}
    for index, holder in sorted(holders.items()):
        if index == rule.head + rule.period:
            # All the repeats come before the tail.
            for each in range(rule.head, index):
                if each in holders:
                    groups[holders[each][0]] -= leaves[each].work * rule.repeats
                    own[holders[each]] -= leaves[each].work * rule.repeats
        groups[holder[0]] -= leaves[index].work
        own[holder] -= leaves[index].work
        after[index] = groups[holder[0]] - own[holder]
    return after


def redo_tasks(leaves: Sequence[Task], rule: Rule, lane_of: Callable[[int], int | None], lanes: int) -> int:
    """The most consecutive tasks that the compensation always pays for, apart from those of any one lane."""
    budget = paid_for(leaves) - audit_reserve(leaves)
    most = tasks = len(leaves) + rule.added
    for first in (rule.tasks_of(each)[0] for each in range(len(leaves))):
        total, own = 0, [0] * lanes
        for index in range(first, min(first + most, tasks)):
            leaf = rule.leaf_index(index)
            total += leaves[leaf].work
            if (lane := lane_of(leaf)) is not None:
                own[lane] += leaves[leaf].work
            if total - min(own) > budget:
                most = index - first
                break
    return most
