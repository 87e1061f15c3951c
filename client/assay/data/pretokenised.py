"""Rows that are token ids already, with the labels or the mask that say which are trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from assay.data.corpus import Encoded
from assay.data.json_rows import parsed
from assay.data.records import Number, RowLocation, is_blank
from assay_engine.tensor import Array

_IGNORED_LABEL = -100


def encoded_of(fields: Mapping[str, Any], place: RowLocation) -> Encoded:
    """`fields` has the values of `input_ids`, `labels`, `loss_mask` and `attention_mask`. Padding is taken off."""
    tokens = _integers(fields["input_ids"], "input_ids", place)
    if not ((tokens >= 0) & (tokens < 1 << 31)).all():
        raise place.error("input_ids has a number that is no token's id. Correct it")
    given = {name: _integers(each, name, place) for name, each in fields.items() if not is_blank(each)}
    for name, each in given.items():
        if len(each) != len(tokens):
            raise place.error(f"it has {len(tokens):,} input_ids, and {len(each):,} of {name}. Give one for each")
        if name.endswith("_mask") and not np.isin(each, (0, 1)).all():
            raise place.error(f"its {name} has a number that is neither 0 nor 1. Correct it")
    ones = np.ones_like(tokens)
    labels, attended = given.get("labels", tokens), np.flatnonzero(given.get("attention_mask", ones))
    if not ((labels == tokens) | (labels == _IGNORED_LABEL))[attended].all():
        remedy = f"Make each the id in its own place, unshifted, or {_IGNORED_LABEL} where that is not to be trained"
        raise place.error(f"its labels are not its input_ids. {remedy}")
    if (np.diff(attended) != 1).any():
        raise place.error("its attention_mask has a gap. Take those tokens out, or split the row there")
    mask = (labels != _IGNORED_LABEL) & (given.get("loss_mask", ones) != 0)
    return Encoded(tokens[attended].astype(np.int32), mask[attended].astype(np.int8))


def _integers(value: Any, name: str, place: RowLocation) -> Array:
    listed = parsed(value, place)
    try:
        if isinstance(listed, list) and set(map(type, listed)) <= {Number, bool}:
            return np.fromiter(map(int, listed), np.int64, len(listed))
    except (ValueError, OverflowError):
        pass
    raise place.error(f"{name} is not a list of whole numbers. Write one flat list, such as [1, 2, 3]")
