"""A holder's private folder: its data as tokens, and its own copy of its card."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from assay.chain import keys
from assay.config.job_file import DataTable, JobFile, JobLike, as_job
from assay.data.sources import check_sources
from assay.training.federation.lane_card import SALT, LaneCard, cards_of, read_card, tokenizer_digest
from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay.util.json_files import first_fault
from assay.util.secret_files import write_private
from assay_engine.commitments import bundle_root
from assay_engine.errors import AssayError
from assay_engine.tensor import Bundle, specs_of
from assay_protocol import codec
from assay_protocol.claims import Address
from assay_protocol.lanes import MAX_READERS
from assay_protocol.store import BUNDLE

DATA, CARD = "data", "card.json"


@dataclass(frozen=True)
class LaneCommitment:
    folder: Path
    """Private."""
    card: Path
    """For the builder."""
    holder: str
    readers: list[str]
    data_root: str
    rows: int
    tokens: int
    trained_tokens: int
    warnings: list[str]


@dataclass(frozen=True)
class HeldLane:
    lane: int
    card: LaneCard
    data: Bundle


def commit_lane(
    job: JobLike,
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    readers: Sequence[str] = (),
    holder: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    salt: bytes | None = None,
) -> LaneCommitment:
    """Turns a holder's data into tokens in the new folder `out`, and writes the lane's card beside that.

    The holder is this home's owner, unless another is named. Give a `salt` only to repeat an experiment.
    """
    job, out, salt = as_job(job), Path(os.path.abspath(out)), salt or secrets.token_bytes(SALT.size_bytes)  # noqa: PTH100
    if job.federation is None:
        raise job.error("federation", "the job has no such table, so all its data is its builder's. Add one")
    if len(salt) != SALT.size_bytes:
        raise InputError(f"salt: it has {len(salt)} bytes. Give {SALT.size_bytes}")
    owner, chosen = _parties(holder, readers)
    public = out.parent / f"{out.name}.card.json"
    for path in (each for each in (out, public) if os.path.lexists(each)):
        raise InputError(f"--out: {path} exists, and a job may rest on it. Name another folder")
    own = _own_job(job, [data] if isinstance(data, str | Path) else data, columns, encoding, salt)
    sources = check_sources(own)

    from assay.data.packing import lay_out
    from assay.models.loading import load_model
    from assay.training.check_job import report_on
    from assay.training.compile_job import check_model

    model = load_model(job)
    # The builder never sees the rows, so it would export the model without the template that they were given.
    if sources.has_dialogues and not model.tokenizer.chat_template:
        raise job.error("data.chat_template", "the model has none, and dialogues need one. Have the builder name one")
    digest, corpus = tokenizer_digest(model), lay_out(own, model, sources)
    check_model(own, model, corpus)
    length, report = 1 << (len(corpus.whole) - 1).bit_length(), report_on(own, model, sources, corpus)
    bundle = [*(np.pad(each, (0, length - len(each))) for each in corpus.whole.bundle), np.frombuffer(salt, np.int8)]
    card = LaneCard(
        holder=owner,
        readers=chosen,
        data_root=f"0x{bundle_root(bundle).hex()}",
        tokenizer=digest,
        sequence_length=job.data.sequence_length,
        length=length,
        trained_length=corpus.split,
        has_rows=corpus.stride > 1,
        is_packed=corpus.is_packed,
        rows=report.rows,
        tokens=report.tokens,
        trained_tokens=report.trained_tokens,
    )
    text = f"{card.model_dump_json(indent=2)}\n"
    write_private(out / DATA, b"".join(codec.pack_parts(BUNDLE.encode(bundle))))
    write_private(out / CARD, text)
    public.write_text(text)
    unaudited = ["No verifier may read this data, so the builder must accept the lane as unaudited"] * (not chosen)
    counts = card.rows, card.tokens, card.trained_tokens
    return LaneCommitment(out, public, owner, [*chosen], card.data_root, *counts, [*report.warnings, *unaudited])


def _parties(holder: str | None, readers: Sequence[str]) -> tuple[Address, list[Address]]:
    owner = parse_address(holder) if holder else keys.identity().staker
    chosen = list(dict.fromkeys(map(parse_address, readers)))
    if len(chosen) > MAX_READERS:
        raise InputError(f"--reader: a lane has {MAX_READERS} at most. Name fewer")
    if owner in chosen:
        raise InputError(f"--reader: {owner} holds the lane, and cannot audit it too. Name another verifier")
    return owner, chosen


def _own_job(
    job: JobFile, data: Sequence[str | Path], columns: Mapping[str, str] | None, encoding: str | None, salt: bytes
) -> JobFile:
    """The salt shuffles the rows, so that whoever guesses all of them still cannot compute the lane's updates."""
    given = {"train": [os.path.abspath(each) for each in data], "columns": dict(columns or {}), "encoding": encoding}  # noqa: PTH100
    try:
        table = DataTable.model_validate(
            job.data.model_dump(exclude_unset=True) | {k: v for k, v in given.items() if v}
        )
    except ValidationError as error:
        raise InputError(first_fault(error)) from None
    if not table.train:
        raise InputError("data: there is none. Name at least one file")
    training = job.training.model_copy(update={"seed": int.from_bytes(salt[:7]), "lanes": 1})
    return job.model_copy(update={"data": table, "training": training})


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
    """Every lane's, in order, for a run on one machine."""
    if job.federation is None and folders:
        raise InputError(f"--lane: {job.path} has no [federation], so it has no holders. Leave it out")
    found = {each.lane: each for each in (open_lane(job, Path(folder)) for folder in folders)}
    for lane in (each for each in range(len(cards_of(job))) if each not in found):
        raise job.error(
            "federation.cards", f"lane {lane + 1}'s data is needed here. Give its folder to `job run --lane`"
        )
    return [found[each] for each in sorted(found)]
