"""A job's text as one stream of tokens, and the order in which lanes read it."""

from dataclasses import dataclass

import numpy as np

from assay.jobfile import JobFile
from assay.models import Model
from assay.text import read_text
from assay_engine.tensor import Array, Bundle

MAX_DATA_BYTES = 1 << 28
_HELD_OUT_SHARE = 10
_MAX_HELD_OUT_TOKENS = 1 << 15


@dataclass(frozen=True)
class Stream:
    """Documents end to end. Each array has one entry for each token."""

    tokens: Array
    loss_mask: Array
    """Nonzero where predicting the token counts towards the loss."""
    positions: Array
    """The token's place in its document."""

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> "Stream":
        return Stream(self.tokens[part], self.loss_mask[part], self.positions[part])

    @property
    def bundle(self) -> Bundle:
        return [self.tokens, self.loss_mask, self.positions]

    def counted(self, starts: Array, length: int) -> int:
        """How many targets count towards the loss in these windows."""
        totals = np.cumsum(self.loss_mask, dtype=np.int64)
        return int((totals.take(starts + length, mode="clip") - totals.take(starts, mode="clip")).sum())


@dataclass(frozen=True)
class Corpus:
    train: Stream
    held_out: Stream


def read_documents(job: JobFile) -> list[str]:
    documents, total_bytes = [], 0
    for name in job.data.train:
        path = job.resolve(name)
        if path.suffix.lower() != ".txt":
            raise job.error("data.train", f"{path} is not a .txt file. Save the data as plain text")
        documents.append(read_text(path, MAX_DATA_BYTES, job.data.encoding))
        total_bytes += path.stat().st_size
        if not documents[-1].strip():
            raise job.error("data.train", f"{path} has no text. Fill it, or leave it out")
        if total_bytes > MAX_DATA_BYTES:
            raise job.error("data.train", f"the files are over the limit of {MAX_DATA_BYTES >> 20} MiB. Use fewer")
    return documents


def tokenise(job: JobFile, model: Model, documents: list[str]) -> Corpus:
    """The last tenth of the tokens, up to a limit, is held out."""
    encoded = [_encode(model, document) for document in documents]
    positions = np.concatenate([np.arange(len(each), dtype=np.int32) for each in encoded])
    stream = Stream(np.concatenate(encoded), (positions > 0).astype(np.int8), positions)
    if stream.tokens.max(initial=0) >= model.module.get_input_embeddings().num_embeddings:
        raise job.error("model.base", "its tokenizer has more tokens than the model. Raise vocab_size in config.json")

    split = len(stream) - min(max(len(stream) // _HELD_OUT_SHARE, 2), _MAX_HELD_OUT_TOKENS)
    if split <= job.data.sequence_length:
        shortage = f"{len(stream):,} tokens cannot fill one sequence and a held-out part"
        raise job.error("data.train", f"{shortage}. Add text, or lower sequence_length")
    return Corpus(stream[:split], stream[split:])


def _encode(model: Model, text: str) -> Array:
    if model.reads_bytes:
        return np.frombuffer(text.encode(), np.uint8).astype(np.int32)
    # Text that looks like a special token stays text.
    return np.array(model.tokenizer(text, split_special_tokens=True, verbose=False)["input_ids"], np.int32)


def window_starts(stream_length: int, length: int, count: int, seed: int) -> Array:
    """Where each of `count` training sequences starts. Each pass cuts the stream at a new offset, and shuffles."""
    # NumPy keeps a bit generator's raw stream the same in every version, which it does not promise of shuffles.
    bits = np.random.PCG64([seed, 1])
    windows = max((stream_length - length) // length, 1)
    slack = stream_length - windows * length
    passes = -(-count // windows)
    offsets = (bits.random_raw(passes) % np.uint64(slack)).astype(np.int64)
    order = np.argsort(bits.random_raw((passes, windows)), axis=1, kind="stable")
    starts: Array = (order * length + offsets[:, None]).reshape(-1)[:count]
    return starts
