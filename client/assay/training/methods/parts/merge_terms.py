"""The inputs from which a merge works out its learning rate and the limits on its updates' norms."""

from collections.abc import Sequence

import numpy as np

from assay.training.methods.parts.outlier_guard import NormLimits
from assay.training.methods.parts.position import SCHEDULE_SPECS, Schedule
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import total
from assay_engine.tensor import Bundle, DType, Signature, specs_of
from assay_protocol.plan_rule import COUNTER_SPECS
from assay_protocol.task import Input


class MergeTerms:
    """They are a schedule with the limits, the counter, and the rows' weights if there are any."""

    def __init__(self, context: MethodContext, timeline: Timeline, limits: NormLimits) -> None:
        self._training, self._timeline, self._limits = context.training, timeline, limits
        weights = [] if limits.row_weights is None else [[limits.row_weights]]
        self._shared = [context.plan_builder.counter(), *map(context.plan_builder.constant, weights)]
        self._shared_specs = (COUNTER_SPECS, *map(specs_of, weights))
        self.count = 1 + len(self._shared)

    def signature(self, lanes: int) -> Signature:
        return (*SCHEDULE_SPECS, *specs_of(self._bundle(range(lanes)))), *self._shared_specs

    def inputs(self, interval: SyncInterval, lanes: Sequence[int]) -> list[Input]:
        """For a merge of the updates that these lanes made in this interval."""
        return [self._timeline.schedule(interval, more=self._bundle(lanes)), *self._shared]

    def rate(self, inputs: Sequence[Sequence[Value]]) -> Value:
        return Schedule(*inputs[:2]).first_rate

    def limits(self, inputs: Sequence[Sequence[Value]]) -> list[Value]:
        """As `clip_factors` takes them."""
        schedule, training = Schedule(*inputs[:2]), self._training
        least, most_alone, sizes, shares, *lanes = schedule.rest
        if self._limits.follows_rates:
            walk = schedule.walk(training.steps)
            least, most_alone = least * walk, most_alone * walk
        if lanes:
            batches = training.steps * training.accumulation
            places = schedule.places(sizes.graph.iota(batches, DType.I64), training.batch_size, lanes[0].unsqueeze(1))
            shares = total(inputs[2][0].take(places), [1, 2]).reshape(sizes.shape) / (batches * training.batch_size)
        return [least, most_alone, sizes, shares]

    def _bundle(self, lanes: Sequence[int]) -> Bundle:
        numbers = [] if self._limits.row_weights is None else [np.array(lanes, np.int64)]
        return [*self._limits.bundle(lanes), *numbers]
