"""Runs Slither on the contracts. Give it an environment of its own, as it pins its dependencies:

    python3 -m venv ../slither && ../slither/bin/pip install slither-analyzer==0.11.6
    .venv/bin/python scripts/run_slither.py ../slither/bin/slither

It fails on a finding that scripts/slither.toml does not explain, and on an explanation that has no finding.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from assay.chain.toolchain.install import provision

ROOT = Path(__file__).resolve().parent.parent


def findings(slither: Path) -> list[dict[str, Any]]:
    tools = provision(print)
    with tempfile.TemporaryDirectory(prefix="assay-slither-") as folder:
        report = Path(folder) / "report.json"
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([str(tools.forge.parent), os.environ["PATH"]]),
            **tools.forge_environment,
            # Slither cleans forge's folders first.
            "FOUNDRY_OUT": f"{folder}/out",
            "FOUNDRY_CACHE_PATH": f"{folder}/cache",
        }
        command: list[str | Path] = [slither, ".", "--filter-paths", "node_modules", "--fail-none", "--json", report]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
        if done.returncode or not report.exists():
            sys.exit(f"error: Slither failed:\n{done.stdout}{done.stderr}")
        found: list[dict[str, Any]] = json.loads(report.read_text())["results"].get("detectors", [])
        return found


def place_of(element: dict[str, Any]) -> str:
    """The contract and function round a finding. Unlike a line number, it outlasts an edit elsewhere."""
    parent = element.get("type_specific_fields", {}).get("parent")
    if parent and parent["type"] == "function":
        return place_of(parent)
    return f"{parent['name']}.{element['name']}" if parent and parent.get("name") else str(element["name"])


def main(slither: Path) -> int:
    table = tomllib.loads((ROOT / "scripts" / "slither.toml").read_text())
    reasons = [(check, reason) for check, each in table.items() for reason in each]
    explained = Counter((check, at) for check, reason in reasons for at in reason.get("at", []))
    anywhere = {check for check, reason in reasons if "at" not in reason}
    found, unexplained = findings(slither), 0
    for finding in found:
        key = finding["check"], place_of(finding["elements"][0])
        if explained[key]:
            explained[key] -= 1
        elif key[0] not in anywhere:
            unexplained += 1
            print(f"Unexplained {key[0]} ({finding['impact']}) at {key[1]}:\n{finding['description']}")
    for check, at in explained.elements():
        print(f"No longer found: {check} at {at}")
    print(f"{len(found)} findings, {unexplained} unexplained")
    return int(bool(unexplained or explained.total()))


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).absolute()))
