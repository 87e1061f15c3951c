"""Runs a generation's plan on this machine with no chain. It gives the network's tokens."""

from collections.abc import Callable, Iterator

from assay.errors import InputError
from assay.home import compile_cache
from assay.inference.generation import Generation, Scribe, ended
from assay.inference.request import Request
from assay.inference.script import Script, script_for
from assay.local import task_room_bytes
from assay.operator.units import show_size
from assay.warning_log import engine_warnings
from assay_engine.backends import open_backend
from assay_engine.tensor import Bundles
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.plan import Origin


def run_inference(
    request: Request, backend: str = "cpu", threads: int = 1, say: Callable[[str], None] = lambda _: None
) -> Iterator[Generation]:
    """Yields after each token."""
    with engine_warnings() as logged:
        machine, script = ExactMachine(open_backend(backend, threads, compile_cache())), script_for(request, say)
        needed = max(recipe.demand.memory_bytes for recipe in script.blueprint.recipes.values())
        if needed > (memory := task_room_bytes()):
            shortage = f"a task needs {show_size(needed)} of memory, and there is {show_size(memory)}"
            raise InputError(f"{shortage}. Shorten the prompt, lower --max-tokens, or choose a smaller model")
        scribe = Scribe(script, logged)
        for tokens in tokens_of(script, machine):
            _, stop = ended(script, tokens)
            yield scribe.note(tokens, is_final=stop is not None)
            if stop:
                return


def tokens_of(script: Script, machine: Machine) -> Iterator[list[int]]:
    """All that have been written, after each one. It goes on past the end of the text, as the plan does."""
    blueprint, first, count = script.blueprint, len(script.prompt), 0
    writing = {turn.text.task for turn in script.turns}
    stages = len(blueprint.tasks) // len(script.turns)
    live: dict[int, Bundles] = {}
    for task in blueprint.tasks:
        inputs = [
            live[each.source][each.output] if each.origin is Origin.OUTPUT else blueprint.constants[each.root]
            for each in task.inputs
        ]
        computation = Computation.of(blueprint.recipes[task.recipe].stages, inputs, presence=-1)
        machine.prepare(computation)
        state: Bundles = []
        for step in range(computation.steps):
            state = machine.advance(computation, state, range(step, step + 1), spend=True)
            if task.index in writing and int(state[0][1]) > first + count:
                count += 1
                yield state[0][0][first : first + count].tolist()
        live[task.index] = state
        live.pop(task.index - stages, None)
