"""Records the libraries of this environment, with the digests of their files, as the set that `./run` installs.

    .venv/bin/python scripts/write_lock.py URL

URL is the simple API of the package index. Run the full tests in this environment first.
"""

import re
import sys
from collections.abc import Iterator
from importlib.metadata import requires, version
from pathlib import Path

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
# The build of torch depends on the machine, so the set-up script picks it.
_APART = {"assay", "torch"}
_MARKERS = {"triton": "; sys_platform == 'linux'"}
_UNSUPPORTED = re.compile(r"win32|win_|musllinux|i686|ppc64|s390x|riscv|armv7|android|ios_|wasm|-(pp|graalpy)\d|t-")
_HEADER = "# {} that the tests last passed with. scripts/write_lock.py writes this file.\n"


def needed_by(name: str, extra: str, found: set[tuple[str, str]]) -> set[str]:
    if (name, extra) not in found:
        found.add((name, extra))
        for each in map(Requirement, requires(name) or ()):
            if each.marker is None or each.marker.evaluate({"extra": extra}):
                for wanted in ("", *each.extras):
                    needed_by(canonicalize_name(each.name), wanted, found)
    return {name for name, _ in found} - _APART


def digests(index: str, name: str) -> Iterator[str]:
    reply = requests.get(f"{index}/{name}/", headers={"Accept": "application/vnd.pypi.simple.v1+json"}, timeout=120)
    reply.raise_for_status()
    for each in (each for each in reply.json()["files"] if f"-{version(name)}" in each["filename"]):
        if each["filename"].endswith(".whl"):
            _, found, _, tags = parse_wheel_filename(each["filename"])
            is_wanted = not all(_UNSUPPORTED.search(f"-{tag}") for tag in tags)
        else:
            is_wanted = each["filename"].endswith(".tar.gz")
            found = parse_sdist_filename(each["filename"])[1] if is_wanted else Version("0")
        if is_wanted and found == Version(version(name)):
            yield each["hashes"]["sha256"]


def locked(index: str, names: set[str]) -> str:
    return "".join(
        f"{name}=={version(name)}{_MARKERS.get(name, '')}"
        + "".join(f" \\\n    --hash=sha256:{each}" for each in sorted(digests(index, name)))
        + "\n"
        for name in sorted(names)
    )


def main(index: str) -> None:
    plain, dev = needed_by("assay", "", set()), needed_by("assay", "dev", set())
    (ROOT / "requirements.lock").write_text(_HEADER.format("The libraries") + locked(index, plain))
    (ROOT / "requirements-dev.lock").write_text(_HEADER.format("The tools") + locked(index, dev - plain))


if __name__ == "__main__":
    main(sys.argv[1].rstrip("/"))
