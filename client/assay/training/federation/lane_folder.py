"""Reads a holder's private lane folder, which has its data as tokens and its own copy of its card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from assay.config.job_file import JobFile
from assay.training.federation.lane_card import LaneCard, cards_of, read_card
from assay.util.errors import InputError
from assay_engine.commitments import bundle_root
from assay_engine.errors import AssayError
from assay_engine.tensor import Bundle, specs_of
from assay_protocol import codec
from assay_protocol.store import BUNDLE

DATA, CARD = "data", "card.json"


@dataclass(frozen=True)
class HeldLane:
    lane: int
    card: LaneCard
    data: Bundle


def open_lane(job: JobFile, folder: Path) -> HeldLane:
    """Refuses a job whose card for this data is not the very one that its holder wrote."""
    if not (folder / CARD).is_file() or not (folder / DATA).is_file():
        raise InputError(f"{folder} is no lane's folder. Name one that `assay lane commit` wrote")
    card, cards = read_card(folder / CARD), cards_of(job)
    lane = next((number for number, each in enumerate(cards) if each.root == card.root), None)
    if lane is None:
        raise job.error("federation.cards", f"none is for the data in {folder}. List the card that was made with it")
    if cards[lane] != card:
        raise job.error("federation.cards", f"card {lane + 1} has been changed. Put {folder / CARD} in its place")
    try:
        data = BUNDLE.decode(codec.view((folder / DATA).read_bytes()))
    except AssayError:
        data = []
    if specs_of(data) != card.specs or bundle_root(data) != card.root:
        raise InputError(f"{folder / DATA} does not have its card's root. Restore it, or commit the data again")
    return HeldLane(lane, card, data)


def open_lanes(job: JobFile, folders: Sequence[str | Path]) -> list[HeldLane]:
    """Returns every lane's data in order, for a run on one machine."""
    found = {each.lane: each for each in (open_lane(job, Path(folder)) for folder in folders)}
    for lane in range(len(cards_of(job))):
        if lane not in found:
            needed = f"lane {lane + 1}'s data is needed here"
            raise job.error("federation.cards", f"{needed}. Give its folder to `job run --lane`")
    return [found[each] for each in sorted(found)]
