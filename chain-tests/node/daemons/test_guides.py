"""Types each guide's commands into terminals, word for word."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

from assay.chain.toolchain.install import provision
from helpers.data_jobs import write_model
from helpers.paths import ROOT
from helpers.waiting import wait_until

DOCS = ROOT / "docs"
PATIENCE_S = 1200


class Terminal:
    """A shell that ends at the first command that fails. Its user answers every prompt."""

    def __init__(self, lines, environment, folder):
        self.text, (self._keyboard, screen) = "", pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
        self.process = subprocess.Popen(["setsid", "--ctty", "bash", "-ec", lines], env=environment, cwd=folder, **ends)
        os.close(screen)
        self._reader = threading.Thread(target=self._answer, daemon=True)
        self._reader.start()

    def _answer(self):
        with suppress(OSError):
            while data := os.read(self._keyboard, 1 << 16):
                self.text += data.decode(errors="replace")
                if self.text.endswith("[y/N] "):
                    os.write(self._keyboard, b"y\n")
                elif re.search(r"(password|again)[^\n]*: $", self.text[-400:], re.IGNORECASE):
                    os.write(self._keyboard, b"correct horse\n")

    def wait_for(self, words):
        wait_until(lambda: words in self.text or self.process.poll() is not None, PATIENCE_S)
        assert words in self.text, self.text

    def result(self):
        self.process.wait(PATIENCE_S)
        self._reader.join(5)
        assert self.process.returncode == 0, self.text
        return self.text

    def interrupt(self):
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(PATIENCE_S)


@pytest.fixture
def type_in(tmp_path, request):
    """As a new user, in an empty folder. The hub's cache is shared."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ASSAY_", "ETH_"))}
    environment = inherited | {"HOME": str(tmp_path), "ASSAY_TOOLS": str(provision().folder), "HF_HOME": HF_HOME}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def type_in(lines):
        request.addfinalizer((terminal := Terminal(lines, environment, tmp_path)).interrupt)
        return terminal

    return type_in


@pytest.mark.full
def test_five_commands_lead_from_a_csv_file_to_a_model_that_has_learned_it(tmp_path, type_in):
    text = (DOCS / "builders.md").read_text()
    (tmp_path / re.search(r"examples as `(.*?)`", text)[1]).write_text(
        re.search(r"```csv\n(.*?)```", text, re.DOTALL)[1]
    )
    devnet, commands = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    assert len((devnet + commands).splitlines()) <= 5
    type_in(devnet).wait_for("is up")
    assert "{'role': 'assistant', 'content': 'pin_reset'}" in type_in(commands).result()


@pytest.mark.full
def test_the_sdks_example_ends_with_a_verified_model(tmp_path, type_in):
    write_model(tmp_path)
    (tmp_path / "rows.csv").write_text("question,answer\n" + "".join(f"Is it {n}?,No\n" for n in range(30)))
    type_in("assay devnet --solvers 1").wait_for("is up")
    example = shlex.quote(str(DOCS.parent / "examples" / "fine_tune.py"))
    assert "trained is verified" in type_in(f"python {example} rows.csv model").result()


@pytest.mark.full
@pytest.mark.parametrize("page", ["solvers.md", "verifiers.md"])
def test_the_guide_leads_to_earnings(type_in, page):
    devnet, node, post, collect = re.findall(r"```sh\n(.*?)```", text := (DOCS / page).read_text(), re.DOTALL)
    awaited = re.search(r"until it lists (\d+ \w+)", text)[1]

    def in_the_third(lines):
        return type_in(f"{post.splitlines()[0]}\n{lines}").result()

    type_in(devnet).wait_for("is up")
    # The doctor times the back end, and other tests are running beside this one.
    (second := type_in(node.replace("assay doctor", "assay doctor || true"))).wait_for("running as")
    assert all("units of work a second" in each for each in re.findall(r"FAILED .*", second.text)), second.text
    type_in(post).result()
    wait_until(lambda: awaited in in_the_third("assay status"), PATIENCE_S, interval_s=0.5)
    shown = in_the_third(collect)
    assert re.search(r"Power off +safe now", shown), shown
    assert float(re.search(r"Earned +([\d.]+) ASY", shown)[1]) > 0
    assert "Lost" not in shown
    assert json.loads(in_the_third("assay status --json"))["withdrawable"] == "0"
    second.interrupt()
    assert "Traceback" not in second.text
