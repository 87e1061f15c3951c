"""Turns a holder's data into a lane of a federated job: a private folder of tokens, and a card for the builder."""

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
from assay.training.federation.lane_card import SALT, LaneCard, tokenizer_digest
from assay.training.federation.lane_folder import CARD, DATA
from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay.util.secret_files import write_private
from assay.util.validation import first_fault
from assay_engine.commitments import bundle_root
from assay_protocol import codec
from assay_protocol.claims import Address
from assay_protocol.lanes import MAX_READERS
from assay_protocol.store import BUNDLE


@dataclass(frozen=True)
class LaneCommitment:
    folder: Path
    """The holder keeps this private."""
    card: Path
    """The holder sends this to the builder."""
    holder: str
    readers: list[str]
    data_root: str
    rows: int
    tokens: int
    trained_tokens: int
    warnings: list[str]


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
    """Tokenizes a holder's data for a federated job, and writes the lane's card. Nothing leaves this machine.

    Args:
        job: The builder's job file, which has a `[federation]` table.
        data: The holder's files, folders or globs.
        out: A new folder for the private tokens. The card is written beside it, as `OUT.card.json`.
        readers: The addresses of the verifiers who may read the data, to audit the lane.
        holder: The address that will train the lane. By default it is the one whose stake this home uses.
        columns: Which column holds each field, as in `data.columns`.
        encoding: The text encoding of the files.
        salt: 32 bytes that hide the data's root and shuffle its rows. Give it only to repeat an experiment.

    Returns:
        The paths of the folder and the card, with the lane's counts and any warnings.

    Raises:
        InputError: The job is not federated, `out` or its card exists, an address or the data has a mistake, or no
            holder is named and this home has no keys.

    Example:
        >>> lane = assay.commit_lane("job.toml", "notes.jsonl", "my-lane", readers=[verifier])
        >>> print("Send the builder", lane.card)
    """
    job, out, salt = as_job(job), Path(os.path.abspath(out)), salt or secrets.token_bytes(SALT.size_bytes)  # noqa: PTH100
    if job.federation is None:
        raise job.error("federation", "the job has no such table, so all its data is its builder's. Add one")
    if len(salt) != SALT.size_bytes:
        raise InputError(f"salt: it has {len(salt)} bytes. Give {SALT.size_bytes}")
    owner, chosen = _parties(holder, readers)
    public = out.parent / f"{out.name}.card.json"
    for path in (out, public):
        if os.path.lexists(path):
            raise InputError(f"--out: {path} exists, and a job may rest on it. Name another folder")
    own = _own_job(job, [data] if isinstance(data, str | Path) else data, columns, encoding, salt)
    sources = check_sources(own)

    from assay.data.packing import lay_out
    from assay.models.loading import load_model
    from assay.training.job_compiler import explained
    from assay.training.objectives.sft import SftSetup

    model = load_model(job)
    # The builder never sees the rows, so it would export the model without the template that they were given.
    if sources.has_dialogues and not model.tokenizer.chat_template:
        raise job.error("data.chat_template", "the model has none, and dialogues need one. Have the builder name one")
    digest, corpus = tokenizer_digest(model), lay_out(own, model, sources)
    setup = SftSetup(own, model, sources, corpus)
    with explained(own):
        setup.workload.check()
    length, report = 1 << (len(corpus.whole) - 1).bit_length(), setup.report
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
    warnings = list(report.warnings)
    if not chosen:
        warnings.append("No verifier may read this data, so the builder must accept the lane as unaudited")
    counts = card.rows, card.tokens, card.trained_tokens
    return LaneCommitment(out, public, owner, [*chosen], card.data_root, *counts, warnings)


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
