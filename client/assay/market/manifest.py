"""Defines and fetches a job's manifest, which describes the job and its model for people.

Its root is on the chain, and keepers hold it unread. A stranger may have written it, so every size in it is bounded.
"""

import math
from collections.abc import Mapping, Sequence, Sized
from itertools import starmap
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, FailFast, Field, ValidationError, model_validator

from assay.models.export import CARD, weights_file_among
from assay.models.provenance import RECORD
from assay.models.tensor_layout import MAX_SLICES, is_exact
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output
from assay.util.format_version import FORMAT
from assay.util.validation import Format, first_fault
from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_protocol.bounded_json import parse_json
from assay_protocol.contract_records import Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.layout import MAX_MANIFEST_BYTES
from assay_protocol.plan import MAX_LEAVES, MAX_OUTPUTS, MAX_TASKS
from assay_protocol.plan_rule import NO_RULE, Computed, Rule
from assay_protocol.store import FILE, Store

MAX_PIECES = 1 << 12
MAX_TENSORS = 1 << 17

# Five for each leaf's position, and eleven for each tensor's shape and home. A layout counts as more tensors.
_MAX_VALUES = 5 * MAX_LEAVES + 11 * MAX_TENSORS + 4 * MAX_PIECES
# safetensors keeps this name for itself, and would write a file that nothing reads.
_RESERVED_NAME = "__metadata__"


def _at_most(count: int) -> BeforeValidator:
    """Limits a list's length. pydantic's own limit applies only after it has made an error for each entry."""

    def checked(value: object) -> object:
        if isinstance(value, Sized) and len(value) > count:
            raise ValueError(f"it has over {count:,} entries")
        return value

    return BeforeValidator(checked)


_Text = Annotated[str, Field(max_length=300)]
_Root = Annotated[str, Field(pattern="^0x[0-9a-f]{64}$")]
_Count = Annotated[int, Field(ge=0, lt=1 << 48)]
_Shape = Annotated[tuple[_Count, ...], FailFast(), _at_most(8)]
_Slices = Annotated[list[Annotated[tuple[_Count, _Count, _Count], _at_most(3)]], FailFast(), _at_most(MAX_SLICES)]
_Task = Annotated[int, Field(ge=0, lt=MAX_TASKS)]
_Output = Annotated[int, Field(ge=0, lt=MAX_OUTPUTS)]
# No code, no pickle, and no way out of the folder.
_FileName = Annotated[
    str,
    Field(
        pattern=r"^((base|additional_chat_templates)/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,80}"
        r"\.(json|jinja|txt|model|safetensors)$"
    ),
]


class TaskPosition(NamedTuple):
    """A task's place in its job's grid. All count from 0."""

    round: _Task
    lane: _Task | None
    """None for a merge."""
    loss: _Output | None
    """Which of its outputs holds its mean loss."""
    stage: _Task | None = None
    """Its stage, if the job is a pipeline."""

    @property
    def label(self) -> str:
        lane = "merge" if self.lane is None else f"lane {self.lane + 1}"
        return f"round {self.round + 1}, {lane}" + ("" if self.stage is None else f", stage {self.stage + 1}")


class StoredFile(NamedTuple):
    root: _Root
    size_bytes: _Count


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=(), serialize_by_alias=True)

    format: Format = FORMAT
    name: _Text
    base: _Text
    base_source: Literal["hub", "folder", "scratch"]
    base_revision: _Text | None
    settings: Annotated[dict[_Text, _Text | bool | _Count | float | None], _at_most(64)]
    data_root: _Root
    rows: _Count
    tokens: _Count
    trained_tokens: _Count
    memory_bytes: _Count
    model: Annotated[list[tuple[_Task, _Output]], Field(min_length=1), FailFast(), _at_most(MAX_PIECES)]
    """Each task and output that holds some of the trained weights."""
    homes: Annotated[list[_Count], FailFast(), _at_most(MAX_TENSORS)] = []
    """If there are several, which of them has each tensor."""
    leaf_spots: Annotated[list[Annotated[TaskPosition, _at_most(4)]], FailFast(), _at_most(MAX_LEAVES)] = Field(
        alias="spots"
    )
    """The position of each of the plan's leaves, as if nothing repeated. `spots` has those of its tasks."""
    rule: Annotated[tuple[_Task, _Task, _Task], _at_most(3)] = NO_RULE
    """The plan's head, period and repeats."""
    rounds_in_period: _Task = 0
    tensors: Annotated[dict[_Text, _Shape], _at_most(MAX_TENSORS)]
    """The name and shape of each of those weights, in order."""
    layout: Annotated[
        dict[_Text, Annotated[tuple[_Shape, _Slices], _at_most(2)]], FailFast(), _at_most(MAX_TENSORS)
    ] = {}
    """The tensors of the export that have another name or shape than those."""
    files: Annotated[dict[_FileName, Annotated[StoredFile, _at_most(2)]], _at_most(64)]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        head, period, repeats = self.rule
        if head + period > len(self.leaf_spots) or self.rounds_in_period > period or period * repeats > MAX_TASKS:
            raise ValueError("its rule is not that of its tasks")
        if max(self.model)[0] >= len(self.spots) or weights_file_among(self.files) not in self.files:
            raise ValueError("it names no model")
        homes = self.homes or [0] * len(self.tensors)
        if len(homes) != len(self.tensors) or set(homes) != set(range(len(self.model))):
            raise ValueError("its tensors do not fill its model's pieces")
        if {RECORD, CARD} & set(self.files):
            raise ValueError("it names a file that only a download may write")
        if _RESERVED_NAME in self.tensors or _RESERVED_NAME in self.layout:
            raise ValueError(f"it names a tensor {_RESERVED_NAME}")
        if not is_exact(self.layout, self.tensors):
            raise ValueError("its layout does not save each weight exactly once")
        return self

    @property
    def spots(self) -> Sequence[TaskPosition]:
        """Each task's position, worked out when it is read. There may be millions."""
        rule = Rule(*self.rule)

        def spot(task: int) -> TaskPosition:
            leaf = self.leaf_spots[rule.leaf_index(task)]
            return leaf._replace(round=leaf.round + rule.repeat_of(task) * self.rounds_in_period)

        return Computed(len(self.leaf_spots) + rule.added, spot)

    @property
    def rounds(self) -> int:
        """How many rounds its grid has."""
        return 1 + max(each.round for each in self.leaf_spots) + Rule(*self.rule).repeats * self.rounds_in_period

    @property
    def pieces(self) -> ModelShards:
        return ModelShards(tuple(starmap(Output, self.model)), tuple(self.homes))

    def is_same_model(self, other: "Manifest") -> bool:
        """The `other` may leave out the base's commit, and the layout, without which its tensors load the same."""
        return (
            (self.files, self.pieces, list(self.tensors)) == (other.files, other.pieces, list(other.tensors))
            and other.base_revision in (None, self.base_revision)
            and other.layout in ({}, self.layout)
        )

    @property
    def weights_bytes(self) -> int:
        return 4 * sum(map(math.prod, self.tensors.values()))


def root_in(text: str) -> Root:
    return Root(bytes.fromhex(text.removeprefix("0x")))


def stored(files: Mapping[str, bytes]) -> dict[str, StoredFile]:
    return {name: StoredFile(f"0x{FILE.root_of(data).hex()}", len(data)) for name, data in files.items()}


def fetch_manifest(store: Store, job: Job) -> Manifest:
    return read_manifest(store.within(job.scope), job.id, job.manifest, job.catalogue, job.terms.tasks)


def read_manifest(store: Store, job: int, root: Root | None, catalogue: Cid, tasks: int) -> Manifest:
    """Fetches a job's description. For a private job, the store is that of its scope."""
    if root is None:
        raise UnavailableError(f"job {job} was not posted from a job file, so it does not say what it makes")
    written = store.get(FILE, root, catalogue, MAX_MANIFEST_BYTES)
    try:
        manifest = Manifest.model_validate(parse_json(written, _MAX_VALUES))
    except (MalformedError, ValidationError) as error:
        fault = first_fault(error) if isinstance(error, ValidationError) else error
        raise MalformedError(f"job {job}'s description cannot be used ({fault})") from None
    if len(manifest.spots) != tasks:
        raise MalformedError(f"job {job}'s description is of another plan")
    return manifest
