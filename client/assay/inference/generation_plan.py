"""Compiles a request into a plan, and records which of its outputs hold the text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from assay.inference.full_trace import PassKind, trace_whole
from assay.inference.loading import InferenceModel, load
from assay.inference.request import DEFAULT_MAX_TOKENS, DEFAULT_TASK_TOKENS, MAX_CONTEXT, Request
from assay.inference.stages import PERMIT, InferenceStage, cut
from assay.training.methods.pipeline.passes import AFFINITY
from assay.training.plans.plan_builder import Output, PlanBuilder, Recipe
from assay.util.errors import InputError
from assay_engine.compiler.sampling import settings_for
from assay_engine.errors import InvalidProgramError, UnsupportedModelError
from assay_engine.tensor import Bundle, specs_of
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan
from assay_protocol.task import Input, Origin

MAX_TASKS = 1 << 13

_LEAST_PADDED = 16
# Each permit costs the buyer a transaction, and the text a block's delay.
_PERMITTED_TOKENS = 16
# For so long, a stage's next task is held for the solver who has its weights and its cache.
_FIRST_REFUSAL_S = 60


class TokenChunk(NamedTuple):
    """The tokens of one claim: a single pass through every stage, or several passes through a whole model."""

    text: Output
    written: range
    """The positions that it adds."""
    permit: Input


@dataclass(frozen=True)
class GenerationPlan:
    plan_builder: PlanBuilder
    plan: Plan
    chunks: list[TokenChunk]
    name: str
    tokenizer: Any
    prompt: list[int]
    ends: frozenset[int]
    vocabulary: int
    warnings: list[str]
    """The warnings from loading the model."""

    @property
    def max_tokens(self) -> int:
        return self.chunks[-1].written.stop - len(self.prompt)

    @property
    def permits(self) -> int:
        return len({chunk.permit for chunk in self.chunks if chunk.permit.origin is Origin.BOUND})

    def permit_after(self, tokens: int) -> Input | None:
        """The permit that the buyer must bind before more than `tokens` tokens are generated."""
        permit = next(chunk.permit for chunk in self.chunks if chunk.written.stop > len(self.prompt) + tokens)
        return permit if permit.origin is Origin.BOUND else None


def plan_generation(request: Request, say: Callable[[str], None] = lambda _: None) -> GenerationPlan:
    say("Loading and tracing the model")
    model = load(request)
    try:
        return _compile(request, model)
    except UnsupportedModelError as error:
        raise InputError(f"MODEL: {error}. Choose another architecture") from error
    except (InvalidProgramError, InvalidPlanError) as error:
        raise InputError(f"MODEL: its plan is too large: {error}. Choose a smaller model, or less text") from error


def _compile(request: Request, model: InferenceModel) -> GenerationPlan:
    asked, longest = len(model.prompt), min(_positions_of(model), MAX_CONTEXT)
    count = request.max_tokens or min(DEFAULT_MAX_TOKENS, longest - asked)
    if count < 1 or asked + count > longest:
        remedy = f"Set --max-tokens to {longest - asked:,} or less" if asked < longest else "Shorten it"
        raise InputError(f"PROMPT: it has {asked:,} tokens, and with its answer may have {longest:,}. {remedy}")
    sizes = list(_growing(count, 1 if request.stages > 1 else request.task_tokens or DEFAULT_TASK_TOKENS))
    if (tasks := len(sizes) * request.stages) > MAX_TASKS:
        raise InputError(
            f"--stages: it would take {tasks:,} tasks, of {MAX_TASKS:,} at most. Lower it, or --max-tokens"
        )

    width, capacity = (min(_padded(each), longest) for each in (asked, asked + count))
    whole = trace_whole(model, width, capacity)
    sampling = request.seed, request.temperature, request.top_k, request.top_p
    settings = settings_for(*sampling) if request.temperature else []
    text: Bundle = [np.array(model.prompt + [0] * (capacity - asked), np.int32), np.array(asked, np.int64)]
    writer = _PlanWriter(cut(whole, request.stages, specs_of(settings)), text, settings)
    starts = accumulate(sizes, initial=asked)
    chunks = [writer.chunk(range(start, start + size)) for start, size in zip(starts, sizes, strict=False)]
    (vocabulary,) = whole.logits(PassKind.DECODE).shape
    builder, plan = writer.plan_builder, writer.finish()
    return GenerationPlan(
        builder, plan, chunks, model.name, model.tokenizer, model.prompt, model.ends, vocabulary, model.warnings
    )


def _positions_of(model: InferenceModel) -> int:
    return getattr(model.module.config.get_text_config(), "max_position_embeddings", None) or MAX_CONTEXT


def _growing(count: int, most: int) -> Iterator[int]:
    """Doubling brings the first words early, for few tasks."""
    size = 1
    while count > 0:
        yield min(size, count)
        count, size = count - size, min(2 * size, most)


def _padded(length: int) -> int:
    """16, 24, 32, 48, 64 and so on. Requests of like lengths then share programs, which nodes compile once."""
    step = 1 << max((length - 1).bit_length() - 2, 0)
    return max(-(-length // step) * step, _LEAST_PADDED)


class _PlanWriter:
    def __init__(self, stages: Sequence[InferenceStage], prompt: Bundle, settings: Bundle) -> None:
        self.plan_builder = plan_builder = PlanBuilder()
        self._stages, self._chunks, self._affinity = stages, 0, plan_builder.zeros(AFFINITY).root
        self._asked, self._permit = int(prompt[1]), plan_builder.zeros(PERMIT)
        self._shared = {"text": plan_builder.constant(prompt)}
        self._shared |= {"settings": plan_builder.constant(settings)} if settings else {}
        self._held: list[dict[str, Input]] = [{"weights": plan_builder.constant(each.weights)} for each in stages]
        self._loop = stages[0].loop() if len(stages) == 1 else None
        self._recipes: dict[tuple[InferenceStage, PassKind, int], Recipe] = {}

    def chunk(self, written: range) -> TokenChunk:
        kind, place = PassKind.DECODE if self._chunks else PassKind.PREFILL, self._chunks
        slot = (written.start - self._asked + 1) // _PERMITTED_TOKENS
        self._shared["permit"] = replace(self._permit, origin=Origin.BOUND, source=slot) if slot else self._permit
        for number, (stage, held) in enumerate(zip(self._stages, self._held, strict=True)):
            inputs = [(self._shared | held)[name] for name in stage.inputs(kind)]
            label, recipe = f"turn {place + 1}, stage {number + 1}", self._recipe(stage, kind, len(written))
            made, cache, affinity = self.plan_builder.task(
                label, recipe, inputs, place=(place, number), patience_s=_FIRST_REFUSAL_S
            )
            # A carry may be restarted from its default, which would make a cache of zeros an honest input.
            held |= {"cache": cache.required(), "affinity": affinity.carried(default=self._affinity)}
            self._shared["signal"] = made.required()
        self._shared["text"], self._chunks = made.required(), self._chunks + 1
        return TokenChunk(made, written, self._shared["permit"])

    def finish(self) -> Plan:
        """No task waits for another to settle, so each one's stake covers all that follow it."""
        later = 0
        for task in reversed(list(self.plan_builder.tasks)):
            self.plan_builder.cover(task.index, later)
            later += task.work
        return self.plan_builder.plan()

    def _recipe(self, stage: InferenceStage, kind: PassKind, tokens: int) -> Recipe:
        if (key := (stage, kind, tokens)) not in self._recipes:
            loop = self._loop if kind is PassKind.DECODE else None
            programs = [(loop[0], 1), (loop[1], tokens)] if loop else [(stage.once(kind), 1)]
            self._recipes[key] = self.plan_builder.recipe(programs)
        return self._recipes[key]
