"""Hub models, from a server on loopback that answers as the hub does."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import transformers

from helpers.data_jobs import write_model

FIRST, SECOND, ABSENT = "1" * 40, "2" * 40, "3" * 40
# The hub's address is fixed when its library is imported.
LOADER = """
import json, sys
from pathlib import Path
from assay.market.job_terms import AuditSettings
from assay.data.sources import check_sources
from assay.util.errors import InputError
from assay.models.export import export
from assay.inference.loading import load
from assay.inference.request import Request
from assay.config.job_file import parse_job
from assay.market.model_card import model_card
from assay.market.prepared_job import prepare_job
from assay.market.posted_settings import as_posted
from assay.models.loading import load_model
from assay.models.export_package import package_of

def job_on(named, more=""):
    name, _, revision = named.partition("@")
    more += f'revision = "{revision}"' if revision else ""
    text = f'[model]\\nbase = "org/{name}"\\n{more}\\n[data]\\ntrain = "a.txt"\\n'
    return parse_job(text, Path("job.toml").resolve())

def loaded(named, more=""):
    return load_model(job_on(named, more))

def order(named):
    return prepare_job(job := job_on(named), check_sources(job), AuditSettings(), lambda _: None)

def posting():
    Path("a.txt").write_text(" ".join(map(str, range(999))))
    posted = order("tagged@old")
    names = "tagged", "tagged@main", "tagged@" + "1" * 40, "whole"
    card = model_card(posted.manifest, {"job": 1, "is_settled": True}, "0x")
    return posted.manifest.base_revision, card, [as_posted(job_on(x), posted.manifest)[0].model.revision for x in names]

def outcome(name):
    try:
        model = loaded(name)
        return f"{len(model.tokenizer)} tokens at {model.revision}"
    except InputError as error:
        return str(error)

def first_weight(module):
    return module.get_input_embeddings().weight[0, 0].item()

def adapters():
    import peft
    model = loaded("tagged@old", "lora_rank = 1\\n")
    weights = [each.detach().numpy() for each in model.module.parameters() if each.requires_grad]
    export(package_of(model), weights, bytes(32), Path("out"))
    modules = {"trained": model.module, "latest": loaded("tagged").module}
    modules["peft"] = peft.AutoPeftModelForCausalLM.from_pretrained("out")
    modules["infer"] = load(Request(model="out", prompt="Hello")).module
    modules["infer --base"] = load(Request(model="out", prompt="Hello", base="org/tagged")).module
    return {name: first_weight(each) for name, each in modules.items()}

outcomes = {name: outcome(name) for name in sys.argv[1:]}
print(json.dumps(outcomes | {"adapters": adapters(), "posting": posting()}))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        name, action, rest = re.fullmatch(r"(?:/api/models)?/org/(\w+)/?(\w*)/?(.*)", path).groups()
        asked, files = self.server.asked.setdefault(name, []), self.server.models.get(name)
        commit = SECOND if name == "moving" and asked else FIRST
        asked.append(path)
        revision, _, file = rest.partition("/")
        commit = {FIRST: FIRST, SECOND: SECOND, "old": SECOND}.get(revision, commit)
        files = self.server.models.get(f"{name}@{commit}", files)
        if revision in (ABSENT, "absent"):
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif files is None:
            self.reply(401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Invalid username or password."})
        elif action in ("", "revision"):
            listing = {"id": f"org/{name}", "sha": commit, "siblings": [{"rfilename": each} for each in files]}
            self.reply(200, {}, json.dumps(listing).encode())
        elif action == "tree" and not file:
            tree = [{"type": "file", "path": k, "size": len(v), "oid": etag(v)} for k, v in files.items()]
            self.reply(200, {}, json.dumps(tree).encode())
        elif name == "gated" and action == "resolve":
            why = f"Access to model org/{name} is restricted. You must have access to it and be authenticated."
            self.reply(401, {"X-Error-Code": "GatedRepo", "X-Error-Message": why})
        elif action == "resolve" and file in files:
            self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{etag(files[file])}"'}, files[file])
        else:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def etag(content):
    return hashlib.sha1(content).hexdigest()


def saved(folder, **options):
    write_model(folder)
    config = transformers.AutoConfig.from_pretrained(folder / "model", max_position_embeddings=4096)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model", **options)
    return {each.name: each.read_bytes() for each in (folder / "model").iterdir()}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """What came of loading each model, and the paths that were asked for."""
    folder = tmp_path_factory.mktemp("hub")
    whole, sharded = saved(folder / "whole"), saved(folder / "sharded", max_shard_size="60KB")
    assert "model.safetensors.index.json" in sharded
    config = {"model_type": "gpt2", "vocab_size": 400, "n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 4096}
    transformers.GPT2LMHeadModel(transformers.AutoConfig.for_model(**config)).save_pretrained(folder / "gpt2")
    models = {
        **dict.fromkeys(("whole", "gated", "moving", "tagged"), whole),
        f"tagged@{SECOND}": saved(folder / "old"),
        "adapter": {"adapter_config.json": b'{"base_model_name_or_path": "org/whole"}'},
        "quantised": whole | {"config.json": b'{"model_type": "llama", "quantization_config": {}}'},
        "sharded": sharded,
        "pickled": {name.replace("model.safetensors", "pytorch_model.bin"): each for name, each in whole.items()},
        "wordless": {each.name: each.read_bytes() for each in (folder / "gpt2").iterdir()},
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.models, server.asked = models, {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(folder / "cache")}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-c", LOADER, *models, "missing", "tagged@old", "tagged@absent", f"tagged@{ABSENT}"]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=600)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), server.asked


@pytest.mark.parametrize("name", ["whole", "sharded"])
def test_weights_load_from_one_file_or_many(hub, name):
    assert hub[0][name] == f"400 tokens at {FIRST}"


def test_all_of_a_models_files_come_from_one_commit(hub):
    outcomes, asked = hub
    assert outcomes["moving"] == f"400 tokens at {FIRST}"
    assert {path.split("/")[4] for path in asked["moving"] if "/resolve/" in path} == {FIRST}


@pytest.mark.parametrize("revision", ["old", SECOND])
def test_a_revision_is_resolved_to_its_commit(hub, revision):
    assert hub[0][f"tagged@{revision}"] == f"400 tokens at {SECOND}"


def test_adapters_load_onto_the_commit_that_they_were_trained_on(hub):
    weights = hub[0]["adapters"]
    assert weights["peft"] == weights["infer"] == weights["infer --base"] == weights["trained"] != weights["latest"]


def test_a_posted_jobs_commit_stands_for_a_branch_but_not_for_another_commit_or_model(hub):
    commit, card, revisions = hub[0]["posting"]
    assert (commit, revisions) == (SECOND, [SECOND, SECOND, FIRST, None])
    assert f"| `revision` | `{SECOND}` |" in card


def test_a_quantised_model_is_refused_before_its_weights_are_fetched(hub):
    outcomes, asked = hub
    assert "is quantised" in outcomes["quantised"]
    assert not [path for path in asked["quantised"] if "safetensors" in path]


def test_pickled_weights_are_refused_and_no_conversion_is_sought(hub):
    outcomes, asked = hub
    assert "only safetensors" in outcomes["pickled"]
    assert not [path for path in asked["pickled"] if re.search(r"/commits|/discussions|\.bin", path)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gated", "run `hf auth login`"),
        ("missing", "not a valid model identifier"),
        ("wordless", "it has no tokenizer"),
        ("adapter", "holds only an adapter"),
        ("tagged@absent", "model.revision: org/tagged has no commit, branch or tag absent"),
        (f"tagged@{ABSENT}", f"model.revision: org/tagged has no commit, branch or tag {ABSENT}"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, name, cause):
    assert cause in hub[0][name]
