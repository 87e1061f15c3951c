import re

import pytest

from assay.training.placement.machines_file import MAX_MACHINES, load_machines
from assay.util.errors import InputError
from helpers.paths import ROOT

MACHINES = """
[[machines]]
name = "ada"
memory = "16GB"
speed = 1200.5
link_mbit = 1000
site = "berlin"

[[machines]]
name = "bo"
memory = "1.5 GiB"
site = "berlin"

[[machines]]
name = "cy"
memory = "800MB"
link_mbit = 20
site = "são paulo"
"""
ROUTE = '[[routes]]\nbetween = ["são paulo", "berlin"]\nlatency_ms = 110\nbandwidth_mbit = 40\n'
ANY_ROUTE = "[[routes]]\nlatency_ms = 30\nbandwidth_mbit = 10\n"
FILE = MACHINES + ROUTE


def loaded(folder, text, encoding="utf-8"):
    (folder / "machines.toml").write_bytes(text.encode(encoding))
    return load_machines(folder / "machines.toml")


def links_of(network):
    """In ms and Mbit/s, for ada and bo, ada and cy, and bo and cy."""
    assert (network.latency_s == network.latency_s.T).all()
    assert (network.byte_s == network.byte_s.T).all()
    return [(round(network.latency_s[x] * 1e3), round(8e-6 / network.byte_s[x])) for x in ((0, 1), (0, 2), (1, 2))]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE, "utf-8"),
        (FILE.replace("\n", "\r\n"), "utf-8-sig"),
        (FILE, "utf-16"),
        (MACHINES + ROUTE.replace("ã", "a\u0303") + ANY_ROUTE, "utf-8"),
    ],
    ids=["plain", "Notepad", "UTF-16", "decomposed"],
)
def test_a_file_gives_its_values_and_the_defaults(tmp_path, text, encoding):
    network = loaded(tmp_path, text, encoding)
    assert (network.names, network.sites) == (("ada", "bo", "cy"), ("berlin", "berlin", "são paulo"))
    assert network.memory_bytes.tolist() == [16e9, 1.5 * 2**30, 8e8]
    assert (network.speeds.tolist(), network.task_s) == ([1200.5, 400, 400], 4)
    assert links_of(network) == [(1, 100), (110, 20), (110, 20)]


@pytest.mark.parametrize(
    ("text", "links"),
    [
        (MACHINES + ANY_ROUTE, [(1, 100), (30, 10), (30, 10)]),
        (FILE + ROUTE.replace("são paulo", "berlin").replace("110", "5"), [(5, 40), (110, 20), (110, 20)]),
        (re.sub("site.*", "", MACHINES), [(1, 100), (1, 20), (1, 20)]),
        (re.sub("site.*", "", MACHINES) + ANY_ROUTE, [(30, 10)] * 3),
    ],
    ids=["all other pairs", "within a site", "no sites", "no sites, with a route"],
)
def test_routes(tmp_path, text, links):
    assert links_of(loaded(tmp_path, text)) == links


def test_a_route_to_no_machine_is_pointed_out(tmp_path, caplog):
    loaded(tmp_path, FILE.replace('"berlin"]', '"berlim"]') + ANY_ROUTE)
    assert "no machine's site is 'berlim'" in caplog.text


def test_the_manuals_example_loads(tmp_path):
    page = (ROOT / "docs" / "planner.md").read_text()
    assert len(loaded(tmp_path, re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])) > 1


REFUSED = [
    ("", "machines: it is required"),
    (FILE.replace('"16GB"', "16"), "machine 1: memory: it needs a unit"),
    (FILE.replace("1.5 GiB", "1,5 GiB"), "machine 2: memory: '1,5 GiB' is not a size"),
    (FILE.replace("800MB", "0MB"), "machine 3: memory: it cannot be zero"),
    (FILE.replace('memory = "800MB"', ""), "machine 3: memory: it is required"),
    (FILE.replace("link_mbit = 20", "link = 20"), "machine 3: link: there is no such key. Did you mean link_mbit?"),
    (FILE.replace("[[machines]]", "[[machine]]"), "machine: there is no such key. Did you mean machines?"),
    (FILE + "task_seconds = 1", "route 1: task_seconds: there is no such key here. Move it to the top"),
    ('[machines]\nname = "a"', "machines: these must be tables. Write [[machines]]"),
    ('machines = ["a", "b"]', "machine 1: these must be tables"),
    (FILE.replace("1200.5", "nan"), "machine 1: speed: it must be a finite number"),
    (FILE.replace("1200.5", "0"), "machine 1: speed: it must be greater than or equal to 0.001"),
    (FILE.replace("1200.5", '"1200"'), "machine 1: speed: it must be a valid number"),
    (FILE.replace("1200.5", "true"), "machine 1: speed: it must be a valid number"),
    (FILE.replace("1200.5", "9" * 400), "machine 1: speed: it must be a valid number"),
    (FILE.replace("1200.5", "1,200"), "this is not valid TOML"),
    (FILE.replace("110", "-1"), "route 1: latency_ms: it must be greater than or equal to 0"),
    (FILE.replace('"bo"', '"ada"'), "machine 2: name: 'ada' is also machine 1's"),
    (FILE.replace('"bo"', '"\\u001b[2J"'), "machine 2: name: it must be 1 to 64 printable characters"),
    (FILE.replace('site = "berlin"', 'site = "Berlin"', 1), "machine 2: site: 'berlin' is also written 'Berlin'"),
    (FILE.replace('site = "berlin"', "", 1), "machine 1: site: it has none, and others have"),
    (MACHINES, "routes: there is none between 'berlin' and 'são paulo'"),
    (FILE + ROUTE, "route 2: an earlier route is between the same sites"),
    (FILE.replace('"são paulo", ', ""), "route 1: between: it must name two sites"),
    ('[[machines]]\nname = "a"\nmemory = "1GB"', "there are 1. List from 2 to 128"),
    ("[[machines]]\n" * (MAX_MACHINES + 1), "there are 129"),
    ("a" + ".a" * 50_000 + " = 1", "nest too deeply"),
    ("a = " + "[" * 50_000, "nest too deeply"),
    ("#" * (1 << 20) + "\n", "over the limit of 1 MiB"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"machines\.toml.*{re.escape(message)}"):
        loaded(tmp_path, text)
