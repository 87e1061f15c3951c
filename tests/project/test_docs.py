import re
import runpy

import pytest
import typer.main

from assay.cli import app
from helpers.doc_examples import PAGES, commands
from helpers.paths import ROOT


def test_every_test_that_the_threat_model_cites_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "threats.md").read_text()))
    files = [
        path
        for folder in ("tests", "chain-tests")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".sol")
    ]
    defined = {name for path in files for name in re.findall(r"(?:def|function) (test_\w+)\(", path.read_text())}
    assert len(cited) > 30
    assert cited <= defined


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_a_page_gives_exists(page):
    for line in re.findall(r"(?:^|`)(?:assay|\./run) (?!test)([^`#|;&\n]+)", page.read_text(), re.MULTILINE):
        command, words = typer.main.get_command(app), line.replace("[", " ").replace("]", " ").split()
        while words and words[0].islower() and words[0][0] != "-" and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
        assert {each for each in words if each.startswith("--")} <= known, line


def test_each_benchmark_inference_and_placement_that_a_page_gives_has_a_test_that_runs_it():
    given = {" ".join(each[:2]) for each in commands("bench")} | {"infer", "job plan", "solve --share-value"}
    tests = [path for folder in ("tests", "chain-tests") for path in (ROOT / folder).rglob("test_*.py")]
    assert given == {each for path in tests for each in re.findall(r'^@documented\("(.*?)"', path.read_text(), re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_its_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / name if name else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_of_commands_is_their_help():
    written = "\n".join(runpy.run_path(str(ROOT / "scripts/list_commands.py"))["page"]()) + "\n"
    assert (ROOT / "docs/commands.md").read_text() == written, "write it again with scripts/list_commands.py"
