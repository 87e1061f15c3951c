"""An operator has whichever build of torch the driver allows, and private names differ between builds."""

import ast
import re

import pytest
import torch

from helpers.paths import ROOT

PACKAGES = ("engine", "protocol", "node", "verifier", "client")
EXTENSION = "engine/assay_engine/compiler/torch_extension.py"
PRIVATE = re.compile(r"_(?!_)\w+")
# Of objects whose type a reader of the source cannot see.
MEMBERS = {
    name
    for each in (torch.ones(1), torch.nn.Module(), torch.ops.aten.mm.default, torch.autograd.graph.Node)
    for name in dir(each)
}


def private_names(source):
    nodes, imported, paths = list(ast.walk(ast.parse(source))), set(), []
    for node in (each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)):
        for alias in node.names:
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if path.split(".")[0] == "torch":
                imported.add(alias.asname or alias.name.split(".")[0])
                paths.append(path)
    for node in (each for each in nodes if isinstance(each, ast.Attribute)):
        owner = ast.unparse(node.value)
        if owner.split(".")[0] in imported or (owner not in ("self", "cls") and node.attr in MEMBERS):
            paths.append(node.attr)
    return {part for path in paths for part in path.split(".") if PRIVATE.fullmatch(part)}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import torch._dynamo", {"_dynamo"}),
        ("from torch.utils import _pytree as trees", {"_pytree"}),
        ("import torch as t; t._C._current_autograd_node()", {"_C", "_current_autograd_node"}),
        ("from torch import compiler; compiler._compile_session_context()", {"_compile_session_context"}),
        ("func._schema, module._buffers, node._sequence_nr()", {"_schema", "_buffers", "_sequence_nr"}),
        ("import torch; torch.__version__, self._buffers, terms._replace()", set()),
    ],
)
def test_a_private_name_is_found_however_it_is_reached(source, names):
    assert private_names(source) == names


def test_only_one_module_names_anything_private_of_torch():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    found = {str(path.relative_to(ROOT)): names for path in paths if (names := private_names(path.read_text()))}
    assert found == {EXTENSION: {"_decomp", "_python_dispatch", "_make_wrapper_subclass"}}
