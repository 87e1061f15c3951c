"""Compiles a federated job into a plan. That takes only the lanes' cards, so every party can do it for itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN
from assay.data.corpus import Corpus, Stream, Tally
from assay.data.encoder import Encoder
from assay.data.sources import Sources, check_sources
from assay.models.loading import Model, load_model
from assay.training.federation import method
from assay.training.federation.lane_card import LaneCard, cards_of, tokenizer_digest
from assay.training.federation.lane_folder import HeldLane, open_lanes
from assay.training.job_compiler import CompiledJob, JobCompiler, explained
from assay.training.methods.registry import collector_paused
from assay.training.objectives.sft import LanguageWorkload, SftSetup
from assay_engine.backend_interface import Backend
from assay_engine.commitments import list_root
from assay_engine.compiler.causal_lm import Batch
from assay_engine.compiler.graph import Value
from assay_engine.tensor import Bundle


class _LaneWorkload(LanguageWorkload):
    def __init__(self, job: JobFile, model: Model, card: LaneCard, data: Bundle | None = None) -> None:
        """Without the data, it has zeros of that shape, which take no memory."""
        if data is None:
            data, end = [np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape) for x in card.specs], card.length
        else:
            end = max(int(np.flatnonzero(data[1]).max(initial=0)) + 1, card.trained_length)
        corpus = Corpus(Stream(*data[:3])[:end], card.trained_length, card.stride, card.is_packed, card.root, Tally())
        super().__init__(job, model, corpus)
        self.data = data
        self.description["sequences"] = [self.length, card.is_packed, card.stride, "salted", card.length]

    def batch(self, data: Sequence[Value], places: Value) -> Batch:
        return super().batch(data[:3], places)


class _FederatedSetup(SftSetup):
    """Its corpus has the sums of the cards' counts, and no tokens."""

    def __init__(self, job: JobFile, sources: Sources, cards: list[LaneCard], held: Sequence[HeldLane]) -> None:
        model = load_model(job)
        super().__init__(job, model, sources, _pooled_corpus(job, model, cards))
        self.data_name, self._cards, self._held = f"{job.training.lanes} holders' data", cards, held

    @cached_property
    def lane_workloads(self) -> list[LanguageWorkload]:
        """These have zeros in place of the lanes' data."""
        return [_LaneWorkload(self.job, self.model, each) for each in self._cards]

    @cached_property
    def held_workloads(self) -> list[LanguageWorkload]:
        """These have the lanes' data. There are none unless the job runs on this machine."""
        return [_LaneWorkload(self.job, self.model, each.card, each.data) for each in self._held]

    @cached_property
    def workload(self) -> LanguageWorkload:
        return self.lane_workloads[0]

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        """Returns the mean over the lanes that hold anything out."""
        measured = [each for each in self.held_workloads if each.corpus.held_out.loss_mask.any()]
        return fmean(each.held_out_loss(backend, weights) for each in measured) if measured else math.nan


@dataclass
class FederatedJob(CompiledJob):
    setup: _FederatedSetup
    cards: list[LaneCard]
    clip: float

    @property
    def tokens_trained(self) -> int:
        places = self.outcome.lanes.places
        return sum(int(each.counts(places[:, :, lane]).sum()) for lane, each in enumerate(self.setup.held_workloads))


class FederatedCompiler(JobCompiler):
    def __init__(self, job: JobFile, sources: Sources | None, lane_folders: Sequence[str | Path] | None) -> None:
        """With `lane_folders`, the compiled job holds every lane's data, and must not be published."""
        super().__init__(job, sources)
        self._held = [] if lane_folders is None else open_lanes(job, lane_folders)
        self._cards = cards_of(job)

    @cached_property
    def setup(self) -> _FederatedSetup:
        return _FederatedSetup(self._job, self._sources or check_sources(self._job), self._cards, self._held)

    def check(self) -> None:
        """Each holder has checked the model against its own data, in `commit_lane`."""

    def compile(self, *, screened: bool = False, fan_in: int = MAX_FAN_IN) -> FederatedJob:
        """Both options are ignored: a federated plan has no screens, and one merge in each round."""
        setup, table = self.setup, self._job.federation
        assert table is not None
        with explained(self._job), collector_paused():
            context = self.context()
            lanes = [
                method.LaneStandIn(x.root, each) for x, each in zip(self._cards, setup.lane_workloads, strict=True)
            ]
            outcome = method.write(context, lanes, table)
            plan = context.plan_builder.plan()
        assert isinstance(outcome.lanes, method.FederatedLanes)
        context.plan_builder.constants |= {each.card.root: each.data for each in self._held}
        return FederatedJob(setup, context.plan_builder, plan, outcome, self._cards, outcome.lanes.clip)


def _pooled_corpus(job: JobFile, model: Model, cards: Sequence[LaneCard]) -> Corpus:
    """Checks that the cards suit the model, and sums their counts. The root is the Merkle root of the lanes' roots."""
    digest = tokenizer_digest(model)
    for lane, card in enumerate(cards, 1):
        if card.tokenizer != digest:
            raise job.error("model.base", f"card {lane} was made with another tokenizer. Have its holder commit again")
    tally = Tally(sum(x.rows for x in cards), sum(x.tokens for x in cards), sum(x.trained_tokens for x in cards))
    tally.sequences = sum(each.trained_length // each.sequence_length for each in cards)
    nothing = Stream(*(np.zeros(0, spec.dtype.numpy) for spec in cards[0].specs[:3]))
    stride, root = max(each.stride for each in cards), list_root([each.root for each in cards])
    return Corpus(nothing, 0, stride, False, root, tally, Encoder(job, model, has_dialogues=False).end_tokens)
