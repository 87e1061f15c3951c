"""Prints all that a program may rely on, one thing to a line. To record an addition:

.venv/bin/python scripts/list_surface.py > docs/surface.txt
"""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from unittest.mock import Mock

import typer.main
from eth_utils.abi import abi_to_signature, collapse_if_tuple
from pydantic import BaseModel

import assay
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay.cli import app
from assay.config.job_file import JobFile
from assay.explorer.server import application

# These take or give types that are not public, or words for people.
_INTERNAL = {
    *("Client.network_view", "JobFile.path", "DataReport.lines", "compile_module.screened"),
    *("ModuleJob.plan_builder", "ModuleJob.plan", "ModuleJob.model", "ModuleJob.with_weights"),
}


def commands(command: Any, path: str) -> Iterator[str]:
    options = [name for each in command.params for name in (*each.opts, *each.secondary_opts) if name.startswith("-")]
    arguments = [each.name.upper() for each in command.params if each.param_type_name == "argument"]
    yield f"command {path}: {' '.join(arguments)} | {' '.join(sorted(options))}"
    for name, each in sorted(getattr(command, "commands", {}).items()):
        yield from commands(each, f"{path} {name}")


def _is_public(owner: str, name: str) -> bool:
    return name != "self" and not name.startswith("_") and f"{owner}.{name}" not in _INTERNAL


def _call(name: str, function: Any) -> str:
    parameters = [each for each in inspect.signature(function).parameters.values() if _is_public(name, each.name)]
    named = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    return f"python {name}: {' '.join(each.name for each in parameters if each.name not in named)} | {' '.join(named)}"


def members(name: str, thing: Any) -> Iterator[str]:
    # Of the records, only a request is made by its caller.
    if not inspect.isclass(thing) or thing is assay.Request:
        yield _call(name, thing)
    elif issubclass(thing, BaseModel):
        yield f"python {name}: | {' '.join(thing.model_fields)}"
    elif dataclasses.is_dataclass(thing):
        yield f"python {name}: | {' '.join(x.name for x in dataclasses.fields(thing) if _is_public(name, x.name))}"
    else:
        yield _call(name, thing.__init__) if "__init__" in vars(thing) and "." not in name else f"python {name}: |"
    for word, each in vars(thing).items() if inspect.isclass(thing) and not issubclass(thing, BaseModel) else ():
        if not _is_public(name, word):
            continue
        whole = f"{name}.{word}"
        if isinstance(each, cached_property) and thing is assay.Client:
            yield from members(whole, typing.get_type_hints(each.func)["return"])
        elif inspect.isfunction(each):
            yield _call(whole, each)
        elif isinstance(each, property | cached_property):
            yield f"python {whole}: |"


def tables() -> Iterator[str]:
    for name, field in JobFile.model_fields.items():
        for table in (field.annotation, *typing.get_args(field.annotation)):
            if inspect.isclass(table) and issubclass(table, BaseModel):
                yield f"table {name}: | {' '.join(table.model_fields)}"


def routes() -> Iterator[str]:
    document = application(Mock()).openapi()
    for path, methods in document["paths"].items():
        yield f"route {path}: | {' '.join(each['name'] for each in methods['get'].get('parameters', ()))}"
    for name, schema in document["components"]["schemas"].items():
        if "ValidationError" not in name:
            yield f"reply {name}: | {' '.join(schema.get('properties', ()))}"


def contracts() -> Iterator[str]:
    for name, artifact in compile_contracts(provision()).items():
        for each in (each for each in artifact.abi if each["type"] in ("function", "event")):
            outputs = ",".join(map(collapse_if_tuple, each.get("outputs", ())))
            returns = f"->({outputs})" if outputs else ""
            yield f"contract {name}.{abi_to_signature(each)}{returns}: |"


def surface() -> list[str]:
    """Each line has a name, what must keep its order, and after a bar what may come in any."""
    python = (line for name in vars(assay)["__all__"] for line in members(name, getattr(assay, name)))
    lines = [*commands(typer.main.get_command(app), "assay"), *python, *tables(), *routes(), *contracts()]
    return [" ".join(each.split()).removesuffix(": |").removesuffix(" |") for each in lines]


if __name__ == "__main__":
    print("\n".join(surface()))
