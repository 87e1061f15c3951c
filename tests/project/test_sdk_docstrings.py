"""Every public call of the SDK says what it takes, returns and raises."""

import inspect
import re
import typing
from functools import cached_property

import pytest

import assay
from helpers.paths import ROOT

NAMES = re.findall(r"^python ([\w.]+):", (ROOT / "docs" / "surface.txt").read_text(), re.MULTILINE)


def resolved(name):
    thing = assay
    for word in name.split("."):
        owner = typing.get_type_hints(thing.func)["return"] if isinstance(thing, cached_property) else thing
        thing = getattr(owner, word)
    return thing


CALLS = {name: each for name in NAMES if inspect.isfunction(each := resolved(name))}


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_documents_its_arguments_and_its_result(name):
    text, signature = inspect.getdoc(CALLS[name]) or "", inspect.signature(CALLS[name])
    assert text
    assert [each for each in signature.parameters if each != "self" and not re.search(rf"\b{each}\b", text)] == []
    assert signature.return_annotation is None or re.search("Returns|Yields", text)


def test_the_calls_that_spend_or_read_files_document_their_errors():
    risky = [name for name, each in CALLS.items() if {"confirm", "job"} & set(inspect.signature(each).parameters)]
    assert len(risky) > 30
    assert [name for name in risky if "Raises:" not in inspect.getdoc(CALLS[name])] == []
