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

from data_jobs import write_model

FIRST, SECOND = "1" * 40, "2" * 40
# The hub's address is fixed when its library is imported.
LOADER = """
import json, sys
from pathlib import Path
from assay.errors import InputError
from assay.jobfile import parse_job
from assay.models import load_model

def outcome(name):
    try:
        job = parse_job(f'[model]\\nbase = "org/{name}"\\n[data]\\ntrain = "a.txt"\\n', Path("job.toml").resolve())
        return f"{len(load_model(job).tokenizer)} tokens"
    except InputError as error:
        return str(error)

print(json.dumps({name: outcome(name) for name in sys.argv[1:]}))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        name, action, rest = re.fullmatch(r"(?:/api/models)?/org/(\w+)/?(\w*)/?(.*)", path).groups()
        asked, files = self.server.asked.setdefault(name, []), self.server.models.get(name)
        commit = SECOND if name == "moving" and asked else FIRST
        asked.append(path)
        revision, _, file = rest.partition("/")
        commit = revision if revision in (FIRST, SECOND) else commit
        if files is None:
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
        **dict.fromkeys(("whole", "gated", "moving"), whole),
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
        command = [sys.executable, "-c", LOADER, *models, "missing"]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=600)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), server.asked


@pytest.mark.parametrize("name", ["whole", "sharded"])
def test_weights_load_from_one_file_or_many(hub, name):
    assert hub[0][name] == "400 tokens"


def test_all_of_a_models_files_come_from_one_commit(hub):
    outcomes, asked = hub
    assert outcomes["moving"] == "400 tokens"
    assert {path.split("/")[4] for path in asked["moving"] if "/resolve/" in path} == {FIRST}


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
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, name, cause):
    assert cause in hub[0][name]
