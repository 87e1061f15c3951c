"""What a wheel holds, and the command's first answers."""

import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version

from assay.chain.toolchain.artifacts import SHIPPED, artifact_files
from assay.chain.toolchain.install import provision
from helpers.paths import ROOT
from helpers.tiny_jobs import assay

PACKAGES = ("client", "verifier", "node", "protocol", "engine")


def test_the_shipped_contracts_are_what_their_sources_compile_to():
    fresh = {each.name: each.read_text() for each in artifact_files(provision(), shipped=None).values()}
    is_same = {each.name: each.read_text() for each in SHIPPED.iterdir()} == fresh
    assert is_same, "run scripts/write_artifacts.py"


def test_a_wheel_has_every_file_of_the_packages(tmp_path):
    source, junk = tmp_path / "a checkout", shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=junk)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {
        x.relative_to(source / name).as_posix() for name in PACKAGES for x in (source / name).rglob("*") if x.is_file()
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        assert {each for each in wheel.namelist() if ".dist-info/" not in each} == wanted


def test_the_command_gives_its_version_completes_and_shows_help_without_loading_a_heavy_library():
    assert assay("--version").stdout == f"assay {version('assay')}\n"
    asked = {"_ASSAY_COMPLETE": "complete_bash", "COMP_WORDS": "assay job su", "COMP_CWORD": "2"}
    assert assay(**asked).stdout.split() == ["submit"]
    imports = assay("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert loaded & {"typer", "torch", "web3", "numpy", "eth_account", "rich", "pydantic"} == {"typer"}
