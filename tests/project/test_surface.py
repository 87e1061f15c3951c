"""Nothing that docs/surface.txt lists may go, and nothing public may be missing from it."""

import runpy

import pytest

from helpers.paths import ROOT


def parsed(lines):
    parts = (line.partition(": ") for line in lines)
    return {name: [each.split() for each in rest.partition("|")[::2]] for name, _, rest in parts}


def lost(promised, present):
    def holds(name):
        (ordered, named), (now_ordered, now_named) = promised[name], present[name]
        return now_ordered[: len(ordered)] == ordered and set(named) <= {*now_ordered, *now_named}

    return [name for name in promised if name not in present or not holds(name)]


def test_the_public_surface_is_as_listed():
    promised = parsed((ROOT / "docs/surface.txt").read_text().splitlines())
    present = parsed(runpy.run_path(str(ROOT / "scripts/list_surface.py"))["surface"]())
    assert lost(promised, present) == [], "programs rely on these, so restore them"
    assert present == promised, "record the additions with scripts/list_surface.py"


@pytest.mark.parametrize(
    ("now", "is_lost"),
    [("f: a b c | x y", False), ("f: a b x", False), ("f: b a | x", True), ("f: a b", True), ("g: a b | x", True)],
)
def test_only_additions_pass(now, is_lost):
    assert bool(lost(parsed(["f: a b | x"]), parsed([now]))) == is_lost
