"""Reads the machines file, and checks its keys against their limits."""

import math
import tomllib
import unicodedata
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from assay.config.job_file import DEEP_KEY
from assay.training.methods.cost_forecast import CORE_UNITS_PER_SECOND, HOME_MBIT
from assay.training.placement.links import LinkMatrix, links_between
from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.spelling import intended
from assay.util.text_files import read_text, toml_error
from assay.util.units import parse_size
from assay.util.validation import Format
from assay.util.warning_log import warn

MAX_FILE_BYTES = 1 << 20
MAX_MACHINES = 128
MAX_NAME_LENGTH = 64
DEFAULT_TASK_S = 4.0
_WITHIN_A_SITE = 1.0, math.inf


def _plain_name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise ValueError(f"it must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at an end. Correct it")
    return unicodedata.normalize("NFC", name)


def _size(text: Any) -> int:
    if not isinstance(text, str):
        raise ValueError('it needs a unit, and quotes. Write it as "16GB" or "1.5GiB"')
    try:
        size_bytes = parse_size("", text)
    except InputError as error:
        raise ValueError(str(error).removeprefix(": ")) from None
    if not size_bytes:
        raise ValueError("it cannot be zero. Give more")
    return size_bytes


def _two_sites(sites: list[str]) -> list[str]:
    if len(sites) != 2:
        raise ValueError('it must name two sites. Write it as ["berlin", "lisbon"]')
    return sites


Name = Annotated[str, AfterValidator(_plain_name)]
Mbit = Annotated[float, Field(ge=0.001, le=1e6)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class _Machine(_Table):
    name: Name
    memory: Annotated[int, BeforeValidator(_size)]
    speed: float = Field(default=CORE_UNITS_PER_SECOND, ge=0.001, le=1e9)
    link_mbit: Mbit = HOME_MBIT
    site: Name = ""


class _Route(_Table):
    between: Annotated[list[Name], AfterValidator(_two_sites)] = []
    latency_ms: float = Field(ge=0, le=60_000)
    bandwidth_mbit: Mbit


class _File(_Table):
    format: Format = FORMAT
    task_seconds: float = Field(default=DEFAULT_TASK_S, ge=0, le=3600)
    machines: list[_Machine]
    routes: list[_Route] = []


_TABLES: dict[object, type[_Table]] = {"machines": _Machine, "routes": _Route}


def load_machines(path: Path) -> LinkMatrix:
    file = _parse(read_text(path, MAX_FILE_BYTES), path)
    machines, names = file.machines, tuple(each.name for each in file.machines)
    sites = tuple(each.site for each in machines)
    _check_names(path, names, sites)
    routes = _routes(path, file.routes, sorted(set(sites)))
    latency_ms, bandwidth_mbit = np.array([[routes[frozenset((a, b))] for a in sites] for b in sites]).T
    memory_bytes, speeds, links_mbit = np.array([(x.memory, x.speed, x.link_mbit) for x in machines], np.float64).T
    links = links_between(links_mbit, latency_ms, bandwidth_mbit)
    return LinkMatrix(names, sites, memory_bytes, speeds, *links, file.task_seconds)


def _parse(text: str, path: Path) -> _File:
    try:
        if DEEP_KEY.search(text):
            raise RecursionError
        tables = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: its values nest too deeply. A machines file needs only flat tables") from None
    except ValueError as error:
        raise toml_error(path, text, error) from None
    if isinstance(machines := tables.get("machines"), list) and not 2 <= len(machines) <= MAX_MACHINES:
        raise InputError(f"{path}: machines: there are {len(machines):,}. List from 2 to {MAX_MACHINES}")
    try:
        return _File.model_validate(tables)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better thing to be told.
        first = min(error.errors(), key=lambda each: (each["loc"] != ("format",), each["type"] != "extra_forbidden"))
        raise InputError(f"{path}: {_place(first['loc'])}: {_explain(first)}") from None


def _place(keys: tuple[int | str, ...]) -> str:
    """Such as "machine 3: memory", counted from 1."""
    if len(keys) == 1:
        return str(keys[0])[:MAX_NAME_LENGTH]
    table = f"{str(keys[0]).removesuffix('s')} {int(keys[1]) + 1}"
    return f"{table}: {str(keys[2])[:MAX_NAME_LENGTH]}" if keys[2:] else table


def _explain(error: Any) -> str:
    keys, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        known, key = list((_TABLES[keys[0]] if keys[1:] else _File).model_fields), keys[-1].lower()[:MAX_NAME_LENGTH]
        # A key may also lack its unit.
        close = next((each for each in known if each.startswith(f"{key}_")), None) or intended(key, known)
        if key in _File.model_fields and keys[1:]:
            return "there is no such key here. Move it to the top of the file"
        return "there is no such key. " + (f"Did you mean {close}?" if close else f"Use {', '.join(known)}")
    if keys[0] in _TABLES and not keys[2:] and kind != "missing":
        return f"these must be tables. Write [[{keys[0]}]] above each one's keys"
    if kind == "missing":
        return "it is required. Add it"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    return f"{error['msg'].replace('Input should', 'it must', 1)}, not {repr(error['input'])[:60]}. Correct it"


def _check_names(path: Path, names: tuple[str, ...], sites: tuple[str, ...]) -> None:
    spellings: dict[str, str] = {}
    for number, (name, site) in enumerate(zip(names, sites, strict=True)):
        place = f"{path}: machine {number + 1}"
        if names.index(name) < number:
            raise InputError(f"{place}: name: {name!r} is also machine {names.index(name) + 1}'s. Rename one")
        if not site and any(sites):
            raise InputError(f"{place}: site: it has none, and others have. Give one to every machine, or to none")
        if (other := spellings.setdefault(site.casefold(), site)) != site:
            raise InputError(f"{place}: site: {site!r} is also written {other!r}. Write it one way")


def _routes(path: Path, routes: list[_Route], sites: list[str]) -> dict[frozenset[str], tuple[float, float]]:
    """Each pair of sites' latency and bandwidth. A route that names none is that of all other pairs."""
    found: dict[frozenset[str], tuple[float, float]] = {}
    for number, route in enumerate(routes, 1):
        if (pair := frozenset(route.between)) in found:
            raise InputError(f"{path}: route {number}: an earlier route is between the same sites. Remove one")
        found[pair] = route.latency_ms, route.bandwidth_mbit
    # It may be a slip, or the site of a machine that was taken off the list.
    if unknown := sorted({site for pair in found for site in pair}.difference(sites)):
        warn(f"{path}: no machine's site is {unknown[0]!r}, so the routes that name it are not used")
    others = found.get(frozenset())
    for site in sites:
        # Machines with no site are each somewhere else, if a route says what that costs.
        found.setdefault(frozenset((site,)), others if others and not site else _WITHIN_A_SITE)
    for first, second in combinations(sites, 2):
        if (pair := frozenset((first, second))) not in found:
            if others is None:
                remedy = "Add it under [[routes]], or add one with no `between` for all other pairs"
                raise InputError(f"{path}: routes: there is none between {first!r} and {second!r}. {remedy}")
            found[pair] = others
    return found
