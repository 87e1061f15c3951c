"""Reads the commands and figures in the docs, so that tests can check them as they are written."""

import re
import shlex

import pytest

from helpers.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(start):
    """The arguments of each that starts with these words."""
    blocks = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
    lines = re.findall(rf"\b(?:assay|run) ({start}\b.*)", "".join(blocks).replace("\\\n", ""))
    return [shlex.split(each, comments=True) for each in lines]


def documented(start, where=lambda _: True):
    """Runs a test once for each such `command`, so that a new one in the manual is run too."""
    chosen = list(filter(where, commands(start)))
    assert chosen, f"the manual no longer gives `assay {start}`"
    return pytest.mark.parametrize("command", chosen, ids=" ".join)


def figures(page, row):
    """The numbers in each cell of the one table row that starts with these words, after the first cell."""
    (line,) = re.findall(rf"(?m)^\| {re.escape(row)}.*", (ROOT / "docs" / page).read_text())
    cells = line.replace("\N{MINUS SIGN}", "-").split("|")[2:-1]
    return [list(map(float, re.findall(r"-?\d+(?:\.\d+)?", each))) for each in cells]


def results_of(monkeypatch, module, name):
    """A list of what that function returns from now on, to set beside what a command prints."""
    results, function = [], getattr(module, name)

    def recorded(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(module, name, recorded)
    return results
