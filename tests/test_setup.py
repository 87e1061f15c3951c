"""The first run: what it downloads, and what it does after a fault. Here pip's work is recorded, not done."""

import importlib.util
import platform
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from assay.localnet import tools

ROOT = Path(__file__).parents[1]
LOCKS = ["requirements.lock", "requirements-dev.lock"]


@pytest.fixture
def script(tmp_path, monkeypatch):
    for name in ("scripts/bootstrap.py", "client/assay/localnet/platforms.py", "pyproject.toml", *LOCKS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    spec = importlib.util.spec_from_file_location("bootstrap", tmp_path / "scripts/bootstrap.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(module, "missing_packages", list)
    monkeypatch.setattr(module.os, "execv", lambda *_: None)
    monkeypatch.delenv("ASSAY_UNLOCKED", raising=False)
    return module


def commands_of(script, interrupted_at=None):
    commands = []

    def attempt(command):
        commands.append(" ".join(command))
        for path in (script.PYTHON, script.VENV / "lib" / f"unpacked by {len(commands)}"):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        if interrupted_at and interrupted_at in commands[-1]:
            raise KeyboardInterrupt

    script.attempt = attempt
    script.main(["demo"])
    return commands


@pytest.mark.parametrize("step", ["-m venv", "--require-hashes", "torch==", "--editable"])
def test_an_interrupted_set_up_starts_clean_and_a_finished_one_runs_nothing(script, step):
    with pytest.raises(SystemExit):
        commands_of(script, interrupted_at=step)
    (script.VENV / "lib" / "half a package").touch()
    assert "--editable" in commands_of(script)[-1]
    assert not (script.VENV / "lib" / "half a package").exists()
    assert commands_of(script) == []


def test_a_library_whose_digest_differs_from_the_lock_is_refused(script, tmp_path):
    with zipfile.ZipFile(tmp_path / "forged-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("forged-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: forged\nVersion: 1\n")
        wheel.writestr("forged-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    (tmp_path / "lock").write_text(f"forged==1 --hash=sha256:{'0' * 64}\n")
    pip = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", f"--find-links={tmp_path}"]
    with pytest.raises(script.SetupError, match="DO NOT MATCH THE HASHES"):
        script.install_locked(pip, [tmp_path / "lock"])


def test_the_locks_pin_every_dependency_within_its_bounds_and_with_a_digest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text, pins = "", {}
    for name, wanted in zip(LOCKS, (project["dependencies"], project["optional-dependencies"]["dev"]), strict=True):
        text += (ROOT / name).read_text()
        pins = dict(re.findall(r"^([\w-]+)==([^ ;]+).* \\\n +--hash=sha256:\w{64}", text, re.MULTILINE))
        for each in (each for each in map(Requirement, wanted) if each.name != "torch"):
            assert pins[canonicalize_name(each.name)] in each.specifier, each
    assert len(pins) == len(re.findall(r"^\w", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("system", "machine", "libc", "cause"),
    [
        ("win32", "AMD64", ("", ""), "this is win32 on AMD64. On Windows, use WSL"),
        ("linux", "riscv64", ("glibc", "2.39"), "this is linux on riscv64"),
        ("linux", "x86_64", ("glibc", "2.31"), "this system has 2.31"),
        ("linux", "aarch64", ("", ""), "this system has another C library"),
    ],
)
def test_an_unsupported_platform_is_told_so_before_any_download(script, monkeypatch, system, machine, libc, cause):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(platform, "libc_ver", lambda: libc)
        with pytest.raises(SystemExit, match=cause):
            commands_of(script)
        with pytest.raises(tools.ToolError, match=cause):
            tools.provision()
    assert not script.VENV.exists()


def test_interrupted_tools_are_installed_again_and_finished_ones_are_not(tmp_path, monkeypatch):
    installs = []

    def install(*_):
        installs.append(None)
        if len(installs) == 1:
            raise KeyboardInterrupt

    monkeypatch.setenv("ASSAY_TOOLS", str(tmp_path))
    monkeypatch.setattr(tools, "_install", install)
    with pytest.raises(KeyboardInterrupt):
        tools.provision()
    assert tools.provision() == tools.provision()
    assert len(installs) == 2
