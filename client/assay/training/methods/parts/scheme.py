"""What lanes send and how a merge applies it, for a whole model or for one stage of a pipeline."""

from typing import NamedTuple

from assay.training.methods.parts.dense_codec import UpdateCodec
from assay.training.methods.parts.merge import MergeRule
from assay.training.methods.parts.updates import Exchange
from assay_engine.tensor import Spec


class Scheme(NamedTuple):
    exchange: Exchange
    codec: UpdateCodec
    rule: MergeRule
    kept: tuple[Spec, ...] = ()
    """What a lane keeps from one update to the next, from zeros."""
    state: tuple[Spec, ...] = ()
    """What the rule keeps beside the weights, from zeros."""
