"""The jobs that the engine is timed on."""

import json
from dataclasses import dataclass
from pathlib import Path

from assay.config.job_file import JobFile, load_job
from assay.devnet.demo.sample_job import sample_text

# Long enough for the task to be cut into segments of the default length.
_STEPS = 1022
_TEXT_CHARACTERS = 100_000


@dataclass(frozen=True)
class EngineShape:
    title: str
    rows: int
    length: int
    config: dict[str, object] | None = None
    hub_name: str = ""

    def write(self, folder: Path, precision: str) -> JobFile:
        folder.mkdir(parents=True, exist_ok=True)
        model = f"base = {json.dumps(self.hub_name)}\nlora_rank = 8"
        if self.config:
            (folder / "config.json").write_text(json.dumps(self.config))
            model = 'base = "."'
        (folder / "text.txt").write_text(sample_text()[:_TEXT_CHARACTERS], encoding="utf-8")
        path = folder / f"{precision}.toml"
        path.write_text(
            f'[model]\n{model}\n[data]\ntrain = "text.txt"\nsequence_length = {self.length}\n[training]\n'
            f'method = "lofi"\nrounds = 1\nsteps = {_STEPS}\nbatch_size = {self.rows}\nprecision = "{precision}"\n'
        )
        return load_job(path)


def llama_config(width: int, inner: int, layers: int) -> dict[str, object]:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": width // 64}
    return {"model_type": "llama", "vocab_size": 256, "num_hidden_layers": layers, **sizes}


SHAPES = {
    "256": EngineShape("Llama 4 x 256", rows=8, length=128, config=llama_config(256, 688, 4)),
    "768": EngineShape("Llama 2 x 768", rows=4, length=256, config=llama_config(768, 2048, 2)),
    "smollm2": EngineShape("SmolLM2-135M, LoRA", rows=4, length=128, hub_name="HuggingFaceTB/SmolLM2-135M"),
}
