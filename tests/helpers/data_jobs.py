"""Small jobs on rows, for a model with a tokenizer of its own."""

import json
from functools import cache

import numpy as np
import tokenizers
import transformers

import assay
from assay.config.job_file import load_job
from assay.data.packing import lay_out
from assay.data.sources import check_sources
from assay.models.loading import load_model
from helpers.tiny_jobs import CONFIG, TEXT

CHAT_ML = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)
PAIRS = [
    ("Where is my card?", "card_arrival"),
    ('He said "no", twice; then left', "007"),
    ("Café £5\nsecond line", "1.50"),
    ("  padded\t ", "NULL"),
    *((f"Question {number}", f"Answer {number}") for number in range(20)),
]


@cache
def _inner(is_metaspace):
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    kinds = tokenizers.pre_tokenizers, tokenizers.decoders
    inner.pre_tokenizer, inner.decoder = (
        each.Metaspace(prepend_scheme="first") if is_metaspace else each.ByteLevel(add_prefix_space=False)
        for each in kinds
    )
    alphabet = [chr(each) for each in range(9, 127)] if is_metaspace else kinds[0].ByteLevel.alphabet()
    specials = ["<|start|>", "<|end|>", "<|eos|>"]
    options = {"vocab_size": 400, "special_tokens": specials, "initial_alphabet": alphabet, "show_progress": False}
    inner.train_from_iterator([TEXT], tokenizers.trainers.BpeTrainer(**options))
    return inner.to_str()


def write_model(folder, template=CHAT_ML, is_metaspace=False):
    inner = tokenizers.Tokenizer.from_str(_inner(is_metaspace))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|eos|>", chat_template=template
    )
    tokenizer.save_pretrained(folder / "model")
    config = CONFIG | {"vocab_size": 400, "max_position_embeddings": 256}
    (folder / "model" / "config.json").write_text(json.dumps(config))
    return tokenizer


def jsonl(rows):
    return "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in rows)


def dialogue(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def data_job(folder, name, content, data="", length=96, more=""):
    """`data` and `more` are lines of TOML, for the data table and after it."""
    if not (folder / "model").exists():
        write_model(folder)
    if content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    text = f'[model]\nbase = "model"\n[data]\ntrain = {json.dumps(name)}\nsequence_length = {length}\n{data}\n{more}'
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def corpus_of(path, shown=3):
    job = load_job(path)
    return lay_out(job, load_model(job), check_sources(job), shown)


def checked(folder, rows, data="", length=250):
    """The report on these rows, which are repeated if there is only one."""
    content = jsonl(rows * 2 if len(rows) == 1 else rows)
    return assay.check_job(data_job(folder, "rows.jsonl", content, data, length), shown=1000)


def trained(report, number=0):
    return [text for text, is_trained in report.samples[number].spans if is_trained]


def rows_in(stream):
    """Padding is a row of one token."""
    rows = np.split(stream.tokens, np.flatnonzero(stream.positions == 0)[1:])
    return [tuple(each.tolist()) for each in rows if len(each) > 1]
