"""Describes a federated job's lanes for reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from assay.training.federation.lane_card import LaneCard
from assay_protocol.contract_records import Job
from assay_protocol.lane_access import is_staffed
from assay_protocol.lanes import Lane


@dataclass(frozen=True)
class LaneSummary:
    lane: int
    """Counting from 1."""
    holder: str
    data_root: str
    readers: list[str]
    """The verifiers that its holder has named."""
    accepted: list[str]
    """Those of them that have taken its data. Only they are drawn to audit it."""
    is_audited: bool

    def __str__(self) -> str:
        readers = (f"{each} (has the data)" if each in self.accepted else each for each in self.readers)
        audit = f"audited by {', '.join(readers)}" if self.is_audited else "UNAUDITED: nobody can check its updates"
        return f"held by {self.holder}, and {audit}"


def lanes_of(job: Job) -> list[LaneSummary]:
    return [
        LaneSummary(x.number + 1, x.holder, f"0x{x.data.root.hex()}", [*x.readers], sorted(x.accepted), bool(x.readers))
        for x in job.lanes
    ]


def lanes_on(cards: Sequence[LaneCard]) -> list[LaneSummary]:
    return [LaneSummary(n + 1, x.holder, x.data_root, [*x.readers], [], bool(x.readers)) for n, x in enumerate(cards)]


def have_same_parties(ours: Sequence[LaneSummary], theirs: Sequence[LaneSummary]) -> bool:
    return [replace(each, accepted=[]) for each in ours] == [replace(each, accepted=[]) for each in theirs]


def awaited(job: Job, lane: Lane) -> str:
    """Why a lane's open task has not been leased."""
    joining = f"Its holder {lane.holder} runs `assay lane join {job.id}`, and a solver with --private"
    return joining if is_staffed(job, lane) else f"No seated reader has that lane's data yet. {joining}"
