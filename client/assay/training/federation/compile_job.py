"""A federated job file turned into a plan. That takes only the cards, so every party can do it for itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN
from assay.data.corpus import Corpus, Stream, Tally
from assay.data.encoder import Encoder
from assay.models.loading import Model, load_model
from assay.training.compile_job import CompiledJob, explained
from assay.training.default_rates import with_default_rate
from assay.training.federation import method
from assay.training.federation.lane_card import LaneCard, cards_of, tokenizer_digest
from assay.training.federation.lane_folder import HeldLane
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.registry import collector_paused
from assay.training.objectives.sft import LanguageWorkload
from assay.training.plans.plan_builder import PlanBuilder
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


@dataclass
class FederatedJob(CompiledJob):
    """Its corpus has the sums of the cards' counts, and no tokens."""

    cards: list[LaneCard]
    clip: float
    held: Sequence[LanguageWorkload] = ()
    """Each lane's, if this machine has the data."""

    def holding(self, lanes: Sequence[HeldLane]) -> "FederatedJob":
        """For a run on this machine. Its blueprint then has every lane's data, and must not be published."""
        self.plan_builder.constants |= {each.card.root: each.data for each in lanes}
        return replace(self, held=[_LaneWorkload(self.job, self.model, each.card, each.data) for each in lanes])

    @property
    def tokens_trained(self) -> int:
        places = self.outcome.lanes.places
        return sum(int(each.counts(places[:, :, lane]).sum()) for lane, each in enumerate(self.held))

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        """The mean of the lanes' own, where they hold anything out."""
        losses = [each.held_out_loss(backend, weights) for each in self.held if each.corpus.held_out.loss_mask.any()]
        return fmean(losses) if losses else math.nan


def compile_federation(job: JobFile) -> FederatedJob:
    cards = cards_of(job)
    model, plan_builder = load_model(job), PlanBuilder()
    job, corpus = with_default_rate(job, model), pooled(job, model, cards)
    assert job.federation is not None
    with explained(job, corpus), collector_paused():
        workloads = [_LaneWorkload(job, model, each) for each in cards]
        held = [method.Held(card.root, workload) for card, workload in zip(cards, workloads, strict=True)]
        outcome = method.write(
            MethodContext(plan_builder, workloads[0], job.training, False, MAX_FAN_IN), held, job.federation
        )
        plan = plan_builder.plan()
    assert isinstance(outcome.lanes, method.HeldLanes)
    return FederatedJob(job, model, corpus, plan_builder, plan, outcome, workloads[0], cards, outcome.lanes.clip)


def pooled(job: JobFile, model: Model, cards: Sequence[LaneCard]) -> Corpus:
    """What the cards say, once they are known to suit the model. Its root is that of their roots."""
    digest = tokenizer_digest(model)
    for lane in (number for number, each in enumerate(cards) if each.tokenizer != digest):
        raise job.error("model.base", f"card {lane + 1} was made with another tokenizer. Have its holder commit again")
    tally = Tally(sum(x.rows for x in cards), sum(x.tokens for x in cards), sum(x.trained_tokens for x in cards))
    tally.sequences = sum(each.trained_length // each.sequence_length for each in cards)
    nothing = Stream(*(np.zeros(0, spec.dtype.numpy) for spec in cards[0].specs[:3]))
    stride, root = max(each.stride for each in cards), list_root([each.root for each in cards])
    return Corpus(nothing, 0, stride, False, root, tally, Encoder(job, model, has_dialogues=False).end_tokens)
