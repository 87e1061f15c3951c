"""The first run: what it downloads, and what it does after a fault. Here pip's work is recorded, not done."""

import importlib.util
import platform
import re
import shutil
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from assay.chain.toolchain import install as tools
from helpers.paths import ROOT

LOCKS = ["requirements.lock", "requirements-dev.lock"]


@pytest.fixture
def script(tmp_path, monkeypatch):
    for name in ("scripts/bootstrap.py", "client/assay/chain/toolchain/platforms.py", "pyproject.toml", *LOCKS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    spec = importlib.util.spec_from_file_location("bootstrap", tmp_path / "scripts/bootstrap.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(module, "missing_packages", list)
    monkeypatch.setattr(module.os, "execv", lambda *_: None)
    monkeypatch.delenv("ASSAY_UNLOCKED", raising=False)
    monkeypatch.delenv("ASSAY_TORCH_INDEX", raising=False)
    # The machine's own GPU, if it has one, is hidden.
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(module.gpu_driver, "WSL_FOLDER", str(tmp_path / "wsl"))
    monkeypatch.setattr(module.gpu_driver, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(module.gpu_driver, "STATE_FILES", [tmp_path / "boot"])
    return module


def commands_of(script, interrupted_at=None, absent=()):
    commands = []

    def attempt(command):
        commands.append(" ".join(command))
        for path in (script.PYTHON, script.VENV / "lib" / f"unpacked by {len(commands)}"):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        if interrupted_at and interrupted_at in commands[-1]:
            raise KeyboardInterrupt
        return "No matching distribution found" if command[-1] in absent else None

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


CPU, CUDA_12, CUDA_13, TRITON = "torch==2.13.0+cpu", "torch==2.13.0+cu126", "torch===2.13.0", "triton==3.6.0"


def install_driver(script, version, capabilities, folder="bin"):
    """An nvidia-smi that logs its calls, and fails for a field that it has no values of."""
    lines = ["#!/bin/sh", f"echo >> {script.ROOT / 'asked'}"]
    for field, values in (("driver_version", version), ("compute_cap", capabilities)):
        if values:
            lines.append(f"[ $1 = --query-gpu={field} ] && printf '%s\\n' {values} && exit")
    path = script.ROOT / folder / "nvidia-smi"
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([*lines, "echo 1.0 failed; exit 9"]))
    path.chmod(0o755)


def builds_of(script, **options):
    return re.findall(r"(?:torch|triton)==\S+", " ".join(commands_of(script, **options)))


@pytest.mark.parametrize("folder", ["bin", "wsl"])
@pytest.mark.parametrize(
    ("driver", "capabilities", "builds", "advice"),
    [
        ("580.65.06", "9.0", [CUDA_13], "for CUDA 13"),
        ("591.44", "7.5 12.0", [CUDA_13], "for CUDA 13"),
        ("575.57.08", "9.0", [CUDA_12], "for CUDA 12"),
        ("525.60.13", "8.6", [CUDA_12], "for CUDA 12"),
        ("580.65.06", "7.0", [CUDA_12], "for CUDA 12"),
        ("580.65.06", "8.6 6.1", [CUDA_12], "for CUDA 12"),
        ("575.57.08", "12.0", [CPU, TRITON], "For the torch back end, install NVIDIA's driver 580"),
        ("520.61.05", "8.0", [CPU, TRITON], "Driver 520 is too old"),
        ("470.256.02", "", [CPU, TRITON], "Driver 470 is too old"),
        ("580.65.06", "[N/A]", [CPU, TRITON], "no build for this GPU"),
        ("", "", [CPU], "for the CPU"),
    ],
)
def test_the_build_suits_the_driver_and_the_gpus(script, capsys, folder, driver, capabilities, builds, advice):
    install_driver(script, driver, capabilities, folder)
    assert builds_of(script) == builds
    assert advice in capsys.readouterr().err


def test_an_old_driver_is_named_before_any_download(script, capsys):
    install_driver(script, "470.256.02", "")
    with pytest.raises(SystemExit):
        commands_of(script, interrupted_at="-m venv")
    assert "Install NVIDIA's driver 580" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("vendor", "kind", "has_gpu"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_a_card_with_no_driver_gets_triton_and_advice(script, capsys, vendor, kind, has_gpu):
    (device := script.ROOT / "pci" / "0000:01:00.0").mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")
    assert builds_of(script) == ([CPU, TRITON] if has_gpu else [CPU])
    assert ("no answer from a driver" in capsys.readouterr().err) == has_gpu


@pytest.mark.parametrize("absent", [[CUDA_12], [CUDA_12, CPU]])
def test_a_gpu_gets_triton_when_its_build_is_not_found_and_the_build_once_an_index_is_set(script, monkeypatch, absent):
    install_driver(script, "550.54.14", "8.9")
    assert commands_of(script, absent=absent)[-1].endswith(TRITON)
    assert commands_of(script, absent=absent) == []
    monkeypatch.setenv("ASSAY_TORCH_INDEX", "file:///wheels")
    assert any(each.endswith(f"--index-url file:///wheels {CUDA_12}") for each in commands_of(script))
    monkeypatch.delenv("ASSAY_TORCH_INDEX")
    assert commands_of(script) == []


def test_a_set_up_is_redone_when_a_driver_is_installed_or_upgraded(script):
    assert builds_of(script) == [CPU]
    for driver, builds in [
        ("470.42", [CPU, TRITON]),
        ("550.54.1", [CUDA_12]),
        ("570.26", []),
        ("580.65.06", [CUDA_13]),
    ]:
        install_driver(script, driver, "8.0")
        assert builds_of(script) == builds
        assert commands_of(script) == []


def test_a_driver_that_fails_for_a_while_changes_nothing(script):
    install_driver(script, "580.65.06", "9.0")
    assert builds_of(script) == [CUDA_13]
    for driver in ("", "580.95.05"):
        install_driver(script, driver, "9.0")
        assert commands_of(script) == []


def test_the_driver_is_asked_again_only_after_a_change_or_a_restart(script):
    install_driver(script, "580.65.06", "9.0")
    commands_of(script)
    (asked := script.ROOT / "asked").unlink()
    commands_of(script)
    assert not asked.exists()
    (script.ROOT / "boot").write_text("another boot")
    assert commands_of(script) == []
    assert asked.exists()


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
