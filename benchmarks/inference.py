"""Greedy generation beside stock `transformers` in f32, on one thread: agreement, speed and the first token.

.venv/bin/python benchmarks/inference.py [MODEL] [TOKENS]

Stock reads each text that the plan wrote, and is asked for the next token after every prefix. Times are the
processor's. The plan's are those of a solver who has compiled its programs, with no commitment and no chain.
"""

import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import torch
import transformers

from assay.inference.generation_plan import GenerationPlan, plan_generation
from assay.inference.request import DEFAULT_MAX_TOKENS, Request
from assay.inference.run_inference import generate_tokens
from assay.inference.text_stream import trim_at_end
from assay.util.defaults import DEFAULT_MODEL
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_protocol.computation import ExactMachine

LEAST_AGREEMENT = 0.98
PROMPTS = (
    "Explain why the sky is blue.",
    "Write a short story about a lighthouse keeper.",
    "Write a Python function that merges two sorted lists.",
    "How do I bake a loaf of bread?",
    "What caused the fall of the Roman Empire?",
    "Plan a weekend in Lisbon.",
    "What is 17 times 23? Show your work.",
    "Write a letter that asks a landlord to mend a roof.",
)


class Clock:
    """Notes when each token comes. Stock `generate` takes it for a streamer, and sends it the prompt first."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object = None) -> None:
        self.times.append(time.process_time())

    def end(self) -> None:
        """There is nothing to flush."""


def ours(generation: GenerationPlan, machine: ExactMachine, clock: Clock) -> list[int]:
    clock.put()
    for tokens in generate_tokens(generation, machine):
        clock.put()
        if trim_at_end(generation, tokens)[1]:
            break
    return tokens


def speeds(clocks: list[Clock]) -> Iterator[str]:
    later = sum(len(each.times) - 2 for each in clocks) / sum(each.times[-1] - each.times[1] for each in clocks)
    yield f"{later:.1f} tokens a second"
    yield f"the first after {median(each.times[1] - each.times[0] for each in clocks):.2f} s"


def main(name: str, count: int) -> bool:
    torch.set_num_threads(1)
    backend = open_backend("cpu", 1, compile_cache())
    stock: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    agreed, total, same, clocks, setups = 0, 0, 0, list[tuple[Clock, Clock]](), list[float]()
    for prompt in PROMPTS:
        started = time.process_time()
        generation = plan_generation(Request(name, prompt, max_tokens=count))
        for program in generation.plan_builder.programs.values():
            backend.prepare(program)
        setups.append(time.process_time() - started)
        clocks.append((Clock(), Clock()))
        tokens, asked = ours(generation, ExactMachine(backend), clocks[-1][0]), len(generation.prompt)
        with torch.no_grad():
            options = {"max_new_tokens": count, "do_sample": False, "streamer": clocks[-1][1]}
            same += stock.generate(torch.tensor([generation.prompt]), **options)[0, asked:].tolist() == tokens
            chosen = stock(torch.tensor([generation.prompt + tokens[:-1]])).logits[0, asked - 1 :].argmax(-1)
        agreed, total = agreed + int((chosen == torch.tensor(tokens)).sum()), total + len(tokens)
        print(f"{prompt} {asked} + {len(tokens)} tokens, {generation.plan.work} units", file=sys.stderr, flush=True)
        del generation

    print(
        f"Agreement  {agreed:,} of {total:,} next tokens ({agreed / total:.2%}); {same} of {len(PROMPTS)} whole texts"
    )
    for label, own in zip(("Assay", "Stock"), zip(*clocks, strict=True), strict=True):
        print(f"{label:11}{', '.join(speeds(list(own)))}")
    print(f"Set-up     {setups[0]:.0f} s for the first request, and {median(setups[1:]):.0f} s for a later one")
    return agreed >= LEAST_AGREEMENT * total


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else DEFAULT_MODEL
    sys.exit(not main(model, int(sys.argv[2]) if sys.argv[2:] else DEFAULT_MAX_TOKENS))
