"""Decodes a row from its token ids, for `job check` to show."""

from itertools import pairwise

import numpy as np

from assay.data.corpus import Encoded, Sample
from assay.data.records import RowLocation
from assay.data.text_codec import TextCodec
from assay.util.sequences import shared_length


def sample_of(codec: TextCodec, place: RowLocation, row: Encoded) -> Sample:
    ids = row.tokens.tolist()
    text = codec.decode(ids)

    def offset(count: int) -> int:
        """Tokens decode differently in parts, which may start with a space or end inside a character."""
        return shared_length(codec.decode(ids[:count]), text)

    edges = [0, *(np.flatnonzero(np.diff(row.loss_mask)) + 1).tolist(), len(ids)]
    spans = [(text[offset(a) : offset(b)], bool(row.loss_mask[a])) for a, b in pairwise(edges) if a < b]
    specials = set(codec.special_ids.values())
    written, true = list(codec.special.finditer(text)), [at for at, token in enumerate(ids) if token in specials]
    ends = {offset(at + 1) for at in true} if len(written) > len(true) else {each.end() for each in written}
    spelled = [each.span() for each in written if each.end() not in ends]
    return Sample(str(place), len(ids), int(row.loss_mask.sum()), spans, ids, spelled)
