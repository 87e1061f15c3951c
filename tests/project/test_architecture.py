"""docs/architecture.md has the folders that exist, in the order that the import contracts enforce."""

import re
import subprocess
import sys
import tomllib

from helpers.paths import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()
CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
PACKAGES, CLIENT_LAYERS = (each["layers"] for each in CONTRACTS if each["type"] == "layers")


def tree():
    """Each package's folder, with its levels. Each level is a list of names."""
    found = {}
    for mark, name in re.findall(r"^(  |= |)(\S+) +\S", re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1], re.M):
        if not mark:
            levels = found[ROOT / name] = []
        elif mark == "= ":
            levels[-1].append(name)
        else:
            levels.append([name])
    return found


def test_the_tree_has_the_layers_of_the_import_contracts():
    folders = tree()
    assert [each.name for each in folders] == PACKAGES
    levels = folders[ROOT / "client" / "assay"]
    assert [" | ".join(name.removesuffix(".py").rstrip("/") for name in level) for level in levels] == CLIENT_LAYERS


def test_the_tree_has_a_line_for_each_folder():
    for package, levels in tree().items():
        listed = {name.rstrip("/") for level in levels for name in level if name.endswith("/")}
        assert listed == {each.parent.name for each in package.glob("*/__init__.py")}


def test_every_file_that_the_page_names_exists():
    names = re.findall(r"`(\w+/[\w/]+\.(?:py|sol))`", PAGE)
    assert len(names) > 15
    assert [name for name in names if not (ROOT / name).exists() and not any(ROOT.glob(f"*/{name}"))] == []


def test_the_sdk_loads_no_benchmark_and_no_devnet():
    script = "import sys, assay; [getattr(assay, name) for name in assay.__all__]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "assay.market.posting" in loaded
    assert [each for each in loaded if each.startswith(("assay.bench", "assay.devnet"))] == []
