"""Runs a generation's plan on this machine with no chain. It gives the network's tokens."""

from collections.abc import Callable, Iterator

from assay.inference.generation_plan import GenerationPlan, plan_generation
from assay.inference.request import Request
from assay.inference.text_stream import Detokenizer, Generation, ended
from assay.training.plans.local_runner import task_room_bytes
from assay.util.errors import InputError
from assay.util.home import compile_cache
from assay.util.units import show_size
from assay.util.warning_log import engine_warnings
from assay_engine.backends import open_backend
from assay_engine.tensor import Bundles
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.plan import Origin


def run_inference(
    request: Request, backend: str = "cpu", threads: int = 1, say: Callable[[str], None] = lambda _: None
) -> Iterator[Generation]:
    """Yields after each token."""
    with engine_warnings() as logged:
        machine, script = ExactMachine(open_backend(backend, threads, compile_cache())), plan_generation(request, say)
        needed = max(recipe.demand.memory_bytes for recipe in script.plan_builder.recipes.values())
        if needed > (memory := task_room_bytes()):
            shortage = f"a task needs {show_size(needed)} of memory, and there is {show_size(memory)}"
            raise InputError(f"{shortage}. Shorten the prompt, lower --max-tokens, or choose a smaller model")
        detokenizer = Detokenizer(script, logged)
        for tokens in tokens_of(script, machine):
            _, stop = ended(script, tokens)
            yield detokenizer.note(tokens, is_final=stop is not None)
            if stop:
                return


def tokens_of(script: GenerationPlan, machine: Machine) -> Iterator[list[int]]:
    """All that have been written, after each one. It goes on past the end of the text, as the plan does."""
    plan_builder, first, count = script.plan_builder, len(script.prompt), 0
    writing = {turn.text.task for turn in script.turns}
    stages = len(plan_builder.tasks) // len(script.turns)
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
