"""Takes each rule in scripts/mutants/ out of a copy of the sources, and checks that its test then fails.

    .venv/bin/python scripts/mutate.py [WORD ...]

A mutant's `old` occurs once in its `file`, and with `new` in its place `test` must fail. That is a forge test's name,
or a pytest id. Where several deployed contracts share a file, `holder` names the one that is changed.

Words choose the mutants whose rule, file or test holds one of them. It fails if a mutant survives, does not compile
or no longer matches its source, or if a test fails with no mutant at all.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from assay.chain.toolchain.artifacts import SETTINGS
from assay.chain.toolchain.install import Tools, provision

ROOT = Path(__file__).resolve().parent.parent

# solc-js has 2 GB at most.
_BATCH = 12
_PACKAGES = ["client", "verifier", "node", "protocol", "engine"]
_NOT_COPIED = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "build")
# Abstract contracts and libraries, and the deployed contract in which each is tested.
_HOLDERS = {
    "Faults": "Settlement",
    "Standings": "Settlement",
    "Inputs": "Market",
    "Leases": "Market",
    "Seats": "Audits",
    "Race": "Audits",
    "Seals": "Disputes",
    "Units": "Vault",
}


class MutationError(Exception):
    """The run cannot say whether a mutant is killed."""


@dataclass(frozen=True)
class Mutant:
    rule: str
    file: str
    old: str
    new: str
    test: str
    holder: str = ""

    @property
    def is_for_pytest(self) -> bool:
        return "::" in self.test

    @property
    def contract(self) -> Path:
        """The source of the deployed contract that this changes."""
        path = Path(self.file)
        if path.parent.name == "referee":
            return path.with_stem("Referee")
        return Path("contracts") / f"{self.holder or _HOLDERS.get(path.stem, path.stem)}.sol"

    def source(self, root: Path) -> str:
        text = (root / self.file).read_text()
        if text.count(self.old) != 1:
            raise MutationError(f"{self.rule}: its pattern is in {self.file} {text.count(self.old)} times, not once")
        return text.replace(self.old, self.new)


def load() -> list[Mutant]:
    tables = sorted((ROOT / "scripts" / "mutants").glob("*.toml"))
    return [Mutant(**each) for table in tables for each in tomllib.loads(table.read_text())["mutant"]]


@dataclass(frozen=True)
class Copy:
    """A copy of the checkout, in which tests run with one file replaced."""

    root: Path
    tools: Tools

    def forge_passes(self, tests: Sequence[str]) -> dict[str, bool]:
        done = self._run(self.tools.forge, "test", "--json", "--match-test", rf"^({'|'.join(tests)})(\(|$)")
        if not done.stdout.startswith("{"):
            raise MutationError(f"forge ran no test:\n{done.stdout}{done.stderr}")
        results = [each for suite in json.loads(done.stdout).values() for each in suite["test_results"].items()]
        passes: dict[str, bool] = {}
        for signature, result in results:
            name = signature.partition("(")[0]
            passes[name] = passes.get(name, True) and result["status"] == "Success"
        # A mutant that breaks `setUp` says nothing about the test.
        if missing := set(tests) - set(passes):
            raise MutationError(f"forge did not reach {', '.join(sorted(missing))}")
        return passes

    def pytest_passes(self, tests: Sequence[str]) -> bool:
        done = self._run(sys.executable, "-B", "-m", "pytest", "-x", "-q", "-rfE", "-p", "no:cacheprovider", *tests)
        if done.returncode > 1 or (done.returncode == 1 and "\nFAILED " not in done.stdout):
            raise MutationError(f"pytest did not reach {', '.join(tests)}:\n{done.stdout}{done.stderr}")
        return done.returncode == 0

    def compile(self, mutants: Sequence[Mutant]) -> dict[Mutant, str]:
        """Each one's code. They share one process, as solc-js spends its first seconds warming up."""
        plain = {p.relative_to(self.root).as_posix(): p.read_text() for p in self.root.glob("contracts/**/*.sol")}
        sources: dict[str, dict[str, str]] = {}
        selection = {}
        for number, mutant in enumerate(mutants):
            files = {**plain, mutant.file: mutant.source(self.root)}
            sources |= {f"{number}/{name}": {"content": text} for name, text in files.items()}
            selection[f"{number}/{mutant.contract}"] = {mutant.contract.stem: ["evm.bytecode.object"]}
        # The optimiser is slow, but the beacon's library does not compile without it.
        needs_optimiser = any(mutant.contract.stem == "Beacon" for mutant in mutants)
        settings = {**SETTINGS, "optimizer": {"enabled": needs_optimiser}, "outputSelection": selection}
        request = json.dumps({"language": "Solidity", "sources": sources, "settings": settings})
        output = json.loads(self._run(self.tools.solc, "--standard-json", stdin=request).stdout)
        if errors := [each["formattedMessage"] for each in output.get("errors", []) if each["severity"] == "error"]:
            raise MutationError("a mutant does not compile:\n" + "\n".join(errors))
        return {
            mutant: output["contracts"][path][mutant.contract.stem]["evm"]["bytecode"]["object"]
            for mutant, path in zip(mutants, selection, strict=True)
        }

    def survives(self, mutant: Mutant, code: Mapping[Mutant, str]) -> bool:
        if mutant.is_for_pytest:
            with _replaced(self.root / mutant.file, mutant.source(self.root)):
                return self.pytest_passes([mutant.test])
        # The forge tests deploy from artifacts, so swapping one leaves nothing else to rebuild.
        path = self.root / ".forge" / "out" / mutant.contract.name / f"{mutant.contract.stem}.json"
        artifact = json.loads(path.read_text())
        artifact["bytecode"]["object"] = f"0x{code[mutant]}"
        with _replaced(path, json.dumps(artifact)):
            return self.forge_passes([mutant.test])[mutant.test]

    def _run(self, *command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(str(self.root / package) for package in _PACKAGES),
            **self.tools.forge_environment,
        }
        return subprocess.run(
            command, cwd=self.root, env=environment, input=stdin, capture_output=True, text=True, check=False
        )


@contextmanager
def _replaced(path: Path, text: str) -> Iterator[None]:
    original = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(original)


def _check_unmutated(copy: Copy, mutants: Sequence[Mutant]) -> None:
    for mutant in mutants:
        mutant.source(copy.root)
    for_forge = sorted({each.test for each in mutants if not each.is_for_pytest})
    if for_forge and (failed := [name for name, passes in copy.forge_passes(for_forge).items() if not passes]):
        raise MutationError(f"these fail with no mutant: {', '.join(failed)}")
    for_pytest = sorted({each.test for each in mutants if each.is_for_pytest})
    if for_pytest and not copy.pytest_passes(for_pytest):
        raise MutationError(f"one of these fails with no mutant: {', '.join(for_pytest)}")


def survivors(copy: Copy, mutants: Sequence[Mutant]) -> Iterator[Mutant]:
    print("Running the tests with no mutant", flush=True)
    _check_unmutated(copy, mutants)
    print("Compiling the mutants", flush=True)
    for_forge = [each for each in mutants if not each.is_for_pytest]
    code: dict[Mutant, str] = {}
    for first in range(0, len(for_forge), _BATCH):
        code |= copy.compile(for_forge[first : first + _BATCH])
    for mutant in mutants:
        survives = copy.survives(mutant, code)
        print(f"{'SURVIVED' if survives else 'killed':8}  {mutant.rule}", flush=True)
        if survives:
            yield mutant


def main(words: Sequence[str]) -> int:
    mutants = [each for each in load() if not words or any(w in f"{each.rule} {each.file} {each.test}" for w in words)]
    if not mutants:
        raise MutationError(f"no mutant matches {' or '.join(words)}")
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="assay-mutants-") as folder:
        root = shutil.copytree(ROOT, Path(folder) / "assay", symlinks=True, ignore=_NOT_COPIED)
        alive = list(survivors(Copy(root, provision(print)), mutants))
    print(f"\n{len(mutants) - len(alive)} of {len(mutants)} mutants killed ({time.monotonic() - started:.0f} s)")
    return int(bool(alive))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except MutationError as error:
        sys.exit(f"error: {error}")
