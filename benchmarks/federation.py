"""Three holders with disjoint banking77 classes train one adapter together, and each trains one alone.

Usage: python benchmarks/federation.py TRAIN.csv TEST.csv [ROUNDS]

The base is all-MiniLM-L6-v2, read from left to right, with one more token for each of the 77 class names. So an answer
is one token, and one core can train four adapters and score each on every test row in a few minutes.
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

import assay
from assay.util.home import scratch_folder

Rows = list[dict[str, str]]

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
HOLDERS, STEPS, ASKED_TOGETHER = 3, 4, 64
TEMPLATE = "{{ bos_token }}{% for each in messages %}{{ each.content }}{{ eos_token }}{% endfor %}"
JOB = """
[model]
base = "base"
lora_rank = 8

[training]
method = "{method}"
rounds = {rounds}
steps = {steps}
batch_size = 16
learning_rate = 2e-3
precision = "fast"

[data]
sequence_length = 24
packing = false
held_out = 0.005
"""


@torch.no_grad()
def write_base(folder: Path, classes: list[str]) -> None:
    """From public things alone. The head's row for a class is the encoder's own vector for that class's name."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    encoder = transformers.AutoModel.from_pretrained(ENCODER)
    names = [tokenizer(each.replace("_", " "), return_tensors="pt") for each in classes]
    vectors = torch.cat([encoder(**each).last_hidden_state.mean(1) for each in names])
    tokenizer.add_tokens([f"<{each}>" for each in classes])
    tokenizer.bos_token, tokenizer.eos_token, tokenizer.chat_template = "[CLS]", "[SEP]", TEMPLATE

    options: dict[str, Any] = {
        "tie_word_embeddings": False,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    model: Any = transformers.BertLMHeadModel.from_pretrained(ENCODER, is_decoder=True, **options)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    words, head = model.get_input_embeddings().weight, model.cls.predictions
    words[-len(classes) :] = words[tokenizer.mask_token_id]
    for each in (head.bias, head.decoder.weight, head.transform.dense.bias):
        each.zero_()
    head.transform.dense.weight.copy_(torch.eye(words.shape[1]))
    answers = [*range(len(tokenizer) - len(classes), len(tokenizer)), tokenizer.eos_token_id]
    rows = torch.cat([vectors - vectors.mean(0), words[tokenizer.mask_token_id][None]])
    head.decoder.weight[answers] = torch.nn.functional.normalize(rows)
    head.decoder.bias = torch.nn.Parameter(torch.full_like(head.bias, -30.0))
    head.decoder.bias[answers] = 0.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_rows(path: Path, rows: Rows) -> Path:
    lines = (json.dumps({"prompt": row["text"], "completion": f"<{row['category']}>"}) for row in rows)
    path.write_text("\n".join(lines))
    return path


def together(folder: Path, files: list[Path], rounds: int) -> Path:
    job = folder / "together.toml"
    job.write_text(JOB.format(method="fedavg", rounds=rounds, steps=STEPS) + "\n[federation]\n")
    lanes = [
        assay.commit_lane(job, file, folder / file.stem, holder=f"0x{number:040x}", salt=bytes([number]) * 32)
        for number, file in enumerate(files, 1)
    ]
    cards = json.dumps([each.card.name for each in lanes])
    job.write_text(f"{job.read_text()}cards = {cards}\nallow_unaudited = {cards}\n")
    return trained(job, [each.folder for each in lanes])


def alone(folder: Path, file: Path, rounds: int) -> Path:
    """Plain AdamW, for as many steps as its lane takes."""
    job = folder / f"{file.stem}-alone.toml"
    job.write_text(JOB.format(method="lofi", rounds=1, steps=rounds * STEPS) + f'train = "{file.name}"\n')
    return trained(job, [])


def trained(job: Path, lanes: list[Path]) -> Path:
    out = job.with_suffix("")
    print(assay.run_job(job, out, say=lambda line: print(line, file=sys.stderr), lanes=lanes), file=sys.stderr)
    return out


@torch.no_grad()
def answers_of(base: Path, adapter: Path | None, rows: Rows) -> list[str]:
    """Each row's greedy answer, by stock PEFT."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, padding_side="right")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(base)
    model = (peft.PeftModel.from_pretrained(model, adapter).merge_and_unload() if adapter else model).eval()
    chosen: list[int] = []
    for start in range(0, len(rows), ASKED_TOGETHER):
        chats = [[{"role": "user", "content": row["text"]}] for row in rows[start : start + ASKED_TOGETHER]]
        asked: Any = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        states = model.bert(**asked, use_cache=False).last_hidden_state
        chosen += model.cls(states[range(len(chats)), asked["attention_mask"].sum(1) - 1]).argmax(-1).tolist()
    return [each.strip("<>") for each in tokenizer.convert_ids_to_tokens(chosen)]


def read_rows(path: str) -> Rows:
    with Path(path).open(newline="", encoding="utf-8") as file:
        return [row | {"category": row["category"].lower()} for row in csv.DictReader(file)]


def main(train: str, test: str, rounds: str = "16") -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    known, rows = read_rows(train), read_rows(test)
    classes = sorted({row["category"] for row in known})
    shares = [set(classes[holder::HOLDERS]) for holder in range(HOLDERS)]
    with scratch_folder("federation") as folder:
        write_base(base := folder / "base", classes)
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        rows.sort(key=lambda row: len(tokenizer(row["text"])["input_ids"]))
        files = [
            write_rows(folder / f"holder-{number}.jsonl", [row for row in known if row["category"] in share])
            for number, share in enumerate(shares, 1)
        ]

        def score(name: str, adapter: Path | None) -> None:
            said = zip(answers_of(base, adapter, rows), rows, strict=True)
            marks = [(row["category"], answer == row["category"]) for answer, row in said]
            parts = [[is_right for label, is_right in marks if label in share] for share in (classes, *shares)]
            whole, *others = (f"{sum(each) / len(each):.1%}" for each in parts)
            print(f"{name}: {whole} of {len(rows):,} rows. On each holder's classes: {', '.join(others)}", flush=True)

        score("Together", together(folder, files, int(rounds)))
        for number, file in enumerate(files, 1):
            score(f"Holder {number} alone", alone(folder, file, int(rounds)))
        score("No adapter", None)


if __name__ == "__main__":
    main(*sys.argv[1:])
