"""Fine-tunes SmolLM2-135M-Instruct on banking77 through a devnet, and with stock PEFT on the same batches.

Usage: python benchmarks/finetune.py TRAIN.csv TEST.csv [STEPS_IN_EACH_OF_FOUR_ROUNDS]
"""

import csv
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers

import assay
from assay.config.job_file import JobFile, load_job
from assay.training.compile_job import compile_job
from assay.training.objectives.sft import SftSetup
from assay.util.home import scratch_folder
from assay_node.processes import supervised

ANSWER_TOKENS, ASKED_TOGETHER = 20, 64


def on_the_network(number: int, out: Path) -> float:
    """Returns the seconds from now to the last claim."""
    with assay.Client() as client:
        started = time.monotonic()
        for status in client.watch(number, poll_s=3):
            print(f"{time.monotonic() - started:6.0f} s  {status.done} tasks, {status.losses[-1:]}", file=sys.stderr)
        seconds = time.monotonic() - started
        client.download(number, out)
    return seconds


def with_stock_peft(job: JobFile) -> tuple[Any, float]:
    """The same first adapters, batches, schedule and AdamW, in f32."""
    compiled, length = compile_job(job), job.data.sequence_length
    setup = compiled.setup
    assert isinstance(setup, SftSetup)
    base = transformers.AutoModelForCausalLM.from_pretrained(job.model.base, dtype=torch.float32)
    module = peft.get_peft_model(base, setup.model.module.active_peft_config).train()
    peft.set_peft_model_state_dict(module, peft.get_peft_model_state_dict(setup.model.module))
    trained = [each for each in module.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(trained, betas=(0.9, 0.95), weight_decay=job.training.weight_decay, fused=True)
    stream, started = setup.corpus.train, time.monotonic()
    batches = compiled.lanes.places.reshape(-1, job.training.batch_size)
    for places, rate in zip(batches, compiled.lanes.rates.reshape(-1), strict=True):
        window = places[:, None] * length + np.arange(length)
        tokens, mask, positions = (torch.from_numpy(each[window]).long() for each in stream.bundle)
        optimiser.param_groups[0]["lr"] = float(rate)
        module(tokens, position_ids=positions, labels=tokens.where(mask > 0, -100), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
    return module, time.monotonic() - started


def accuracy(module: Any, tokenizer: Any, rows: list[dict[str, str]]) -> float:
    """The share of rows whose greedy answer is exactly the label."""
    model, right = module.merge_and_unload().eval(), 0
    rows = sorted(rows, key=lambda row: len(row["text"]))
    for start in range(0, len(rows), ASKED_TOGETHER):
        batch = rows[start : start + ASKED_TOGETHER]
        chats = [[{"role": "user", "content": row["text"]}] for row in batch]
        asked = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        said = model.generate(**asked, max_new_tokens=ANSWER_TOKENS, do_sample=False)[:, asked["input_ids"].shape[1] :]
        answers = tokenizer.batch_decode(said, skip_special_tokens=True)
        right += sum(answer == row["category"] for answer, row in zip(answers, batch, strict=True))
    return right / len(rows)


def main(train: str, test: str, steps: str = "50") -> None:
    """The devnet's solver and stock PEFT train side by side, on one thread each."""
    with Path(test).open(newline="") as file:
        rows = list(csv.DictReader(file))
    with scratch_folder("finetune") as folder:
        os.environ["ASSAY_HOME"] = str(folder)
        path = assay.init_job(train, folder / "job.toml").path
        path.write_text(re.sub(r"(?m)^steps = \d+", f"steps = {steps}", path.read_text()))
        job = load_job(path)
        devnet = [sys.executable, "-m", "assay", "devnet", "--solvers", "1"]
        with supervised(devnet, stdout=subprocess.PIPE) as process, ThreadPoolExecutor(1) as beside:
            assert process.stdout is not None
            process.stdout.readline()
            with assay.Client() as client:
                ours = beside.submit(on_the_network, client.submit(job).job, folder / "model")
            torch.set_num_threads(1)
            stock, stock_s = with_stock_peft(job)
            our_s = ours.result()
        torch.set_num_threads(os.cpu_count() or 1)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model", padding_side="left")
        downloaded = peft.AutoPeftModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
        for name, module, seconds in (("Assay", downloaded, our_s), ("Stock PEFT", stock, stock_s)):
            print(
                f"{name}: {accuracy(module, tokenizer, rows):.2%} of {len(rows):,} rows, {seconds:,.0f} s", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
