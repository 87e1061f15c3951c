"""Runs every check that CI runs. `./run test` calls this once the environment is ready."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from assay.chain.toolchain.artifacts import artifact_files
from assay.chain.toolchain.install import provision

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run test", description="Runs every check that CI runs.")
    parser.add_argument("--full", action="store_true", help="add the slow tests, and those that need a hub model")
    is_full = parser.parse_args().full

    tools, scripts = provision(print), Path(sys.executable).parent
    artifact_files(tools, print, shipped=None)
    selection = [] if is_full else ["-m", "not full"]
    # The tests of running nodes spend much of their time waiting.
    processes = min(os.cpu_count() or 1, 4) + (1 if is_full else 0)
    checks: list[list[str | Path]] = [
        [scripts / "ruff", "check"],
        [scripts / "ruff", "format", "--check"],
        [scripts / "mypy"],
        [scripts / "lint-imports"],
        [tools.forge, "fmt", "--check"],
        [tools.forge, "test"],
        [scripts / "pytest", "--numprocesses", str(processes), "--dist", "worksteal", *selection],
    ]
    environment = {**os.environ, **tools.forge_environment}
    started, failed = time.monotonic(), []
    for command in checks:
        name = " ".join([Path(command[0]).name, *map(str, command[1:])])
        print(f"\n== {name}", flush=True)
        if subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode:
            failed.append(name)
    verdict = f"Failed: {'; '.join(failed)}" if failed else "Every check passed"
    print(f"\n{verdict} ({time.monotonic() - started:.0f} s)")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
