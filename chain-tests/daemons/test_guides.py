"""Types each guide's commands into terminals, word for word."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from assay.localnet.tools import provision

DOCS = Path(__file__).parents[2] / "docs"
PATIENCE_S = 600


class Terminal:
    """A shell that ends at the first command that fails. Its user answers every prompt."""

    def __init__(self, lines, environment):
        self.text, (self._keyboard, screen) = "", pty.openpty()
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
        self.process = subprocess.Popen(["setsid", "--ctty", "bash", "-ec", lines], env=environment, **ends)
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
        until(lambda: words in self.text or self.process.poll() is not None)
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


def until(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.mark.full
@pytest.mark.parametrize("page", ["solvers.md", "verifiers.md"])
def test_the_guide_leads_to_earnings(tmp_path, request, page):
    devnet, node, post, collect = re.findall(r"```sh\n(.*?)```", text := (DOCS / page).read_text(), re.DOTALL)
    awaited = re.search(r"until it lists (\d+ \w+)", text)[1]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ASSAY_", "ETH_"))}
    environment = inherited | {"HOME": str(tmp_path), "ASSAY_TOOLS": str(provision().folder)}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def type_in(lines):
        request.addfinalizer((terminal := Terminal(lines, environment)).interrupt)
        return terminal

    def in_the_third(lines):
        return type_in(f"{post.splitlines()[0]}\n{lines}").result()

    type_in(devnet).wait_for("is up")
    (second := type_in(node)).wait_for("running as")
    type_in(post).result()
    until(lambda: awaited in in_the_third("assay status"))
    shown = in_the_third(collect)
    assert re.search(r"Power off +safe now", shown), shown
    assert float(re.search(r"Earned +([\d.]+) ASY", shown)[1]) > 0
    assert "Lost" not in shown
    assert json.loads(in_the_third("assay status --json"))["withdrawable"] == "0"
    second.interrupt()
    assert "Traceback" not in second.text
