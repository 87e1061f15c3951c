"""Runs a generation's plan on this machine with no chain. The tokens are the same as on a network."""

from collections.abc import Callable, Iterator

from assay.inference.generation_plan import GenerationPlan, plan_generation
from assay.inference.request import Request
from assay.inference.text_stream import Detokenizer, Generation, trim_at_end
from assay.training.plans.local_runner import task_room_bytes
from assay.util.errors import InputError
from assay.util.home import compile_cache
from assay.util.units import show_size
from assay.util.warning_log import engine_warnings
from assay_engine.backends import open_backend
from assay_engine.tensor import Bundles
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.task import Origin


def run_inference(
    request: Request, backend: str = "cpu", threads: int = 1, say: Callable[[str], None] = lambda _: None
) -> Iterator[Generation]:
    """Generates text on this machine, as `assay infer --local` does. Nothing runs until you iterate.

    Args:
        request: The model, the prompt and the sampling settings.
        backend: The engine's backend, such as "cpu" or "cuda". All give the same tokens.
        threads: How many CPU threads to use.
        say: Called with each progress message.

    Returns:
        An iterator that yields a `Generation` after each token. The last has `is_final` set.

    Raises:
        InputError: The model cannot be loaded or traced, the text is too long for it, or memory is short.
    """
    with engine_warnings() as logged:
        machine, planned = ExactMachine(open_backend(backend, threads, compile_cache())), plan_generation(request, say)
        needed = max(recipe.demand.memory_bytes for recipe in planned.plan_builder.recipes.values())
        if needed > (memory := task_room_bytes()):
            shortage = f"a task needs {show_size(needed)} of memory, and there is {show_size(memory)}"
            raise InputError(f"{shortage}. Shorten the prompt, lower --max-tokens, or choose a smaller model")
        detokenizer = Detokenizer(planned, logged)
        for tokens in generate_tokens(planned, machine):
            _, stop = trim_at_end(planned, tokens)
            yield detokenizer.note(tokens, is_final=stop is not None)
            if stop:
                return


def generate_tokens(planned: GenerationPlan, machine: Machine) -> Iterator[list[int]]:
    """Yields all the tokens so far, after each new one. Like the plan, it continues past an end token."""
    plan_builder, first, count = planned.plan_builder, len(planned.prompt), 0
    writing = {chunk.text.task for chunk in planned.chunks}
    stages = len(plan_builder.tasks) // len(planned.chunks)
    live: dict[int, Bundles] = {}
    for task in plan_builder.tasks:
        inputs = [
            live[each.source][each.output] if each.origin is Origin.OUTPUT else plan_builder.constants[each.root]
            for each in task.inputs
        ]
        computation = Computation.of(plan_builder.recipes[task.recipe].stages, inputs, presence=-1)
        machine.prepare(computation)
        state: Bundles = []
        for step in range(computation.steps):
            state = machine.advance(computation, state, range(step, step + 1), spend=True)
            if task.index in writing and int(state[0][1]) > first + count:
                count += 1
                yield state[0][0][first : first + count].tolist()
        live[task.index] = state
        live.pop(task.index - stages, None)
