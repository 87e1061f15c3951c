"""Writes a downloaded model's card. All that a builder wrote goes in as code, which Markdown shows as it is."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from assay.market.federation.lane_status import LaneSummary
from assay.market.manifest import Manifest
from assay.models.export import ADAPTER_CONFIG, CARD_MARK, MIXTURE, needs_end_tokens
from assay.models.private_mark import MARK
from assay.util.amounts import show_part

_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?", re.ASCII)
_SOURCES = {"hub": "from the hub", "folder": "from its builder's folder", "scratch": "from scratch"}


def model_card(
    manifest: Manifest, provenance: Mapping[str, Any], model_root: str, lanes: Sequence[LaneSummary] = ()
) -> str:
    is_named = manifest.base_source == "hub" and _HUB_NAME.fullmatch(manifest.base)
    library, example = _example(manifest)
    stated = {"base": manifest.base, "revision": manifest.base_revision, "rows": manifest.rows}
    stated |= {"tokens": manifest.tokens, "trained_tokens": manifest.trained_tokens, "data_root": manifest.data_root}
    state = "Its claims had settled" if provenance["is_settled"] else "**Its claims could still be challenged**"
    lines = [
        *("---", f"library_name: {library}", "pipeline_tag: text-generation", "tags: [assay]"),
        *([f"base_model: {json.dumps(manifest.base)}"] if is_named else []),
        *("---", CARD_MARK, "", f"# {_code(manifest.name)}", ""),
        f"This model was trained {_SOURCES[manifest.base_source]} by job {provenance['job']} of an Assay network. "
        f"{state} when it was downloaded.",
        *("", "```python", *example, "```", ""),
        *("## On the chain", "", "To check these against the chain and replay the training, run `assay job verify .`"),
        *_table({"model_root": model_root, **provenance}),
        *_royalty(provenance),
        *(["", "## Lanes", "", *(f"- Lane {each.lane} was {each}." for each in lanes)] if lanes else []),
        *(
            "",
            "## As its builder states",
            "",
            "The plan fixes every step. These describe it, and no contract checks them.",
        ),
        # With a private job's seed, a guess at its data could be checked against its roots.
        *_table(stated | manifest.settings | ({"seed": None} if provenance.get(MARK) else {})),
    ]
    return "\n".join(lines) + "\n"


def _example(manifest: Manifest) -> tuple[str, list[str]]:
    """Returns the library that loads the model, and the code."""
    if MIXTURE in manifest.files:
        return "assay", ["from assay import load_mixture", "", 'model = load_mixture(".")']
    if ADAPTER_CONFIG not in manifest.files:
        loader = "AutoModelForCausalLM"
        return "transformers", [f"from transformers import {loader}", "", f'model = {loader}.from_pretrained(".")']
    imports = ["from peft import AutoPeftModelForCausalLM"]
    calls = ['model = AutoPeftModelForCausalLM.from_pretrained(".")']
    if manifest.base_revision:
        calls.insert(0, "# peft loads the base at the commit that was trained on. transformers alone takes the latest.")
    if needs_end_tokens(manifest.files):
        imports.append("from transformers import GenerationConfig")
        calls.append("# Stop at the token that ends an answer, and not only at the base's own.")
        calls.append('model.generation_config = GenerationConfig.from_pretrained(".")')
    return "peft", [*imports, "", *calls]


def _royalty(provenance: Mapping[str, Any]) -> list[str]:
    if not provenance.get("royalty"):
        return []
    asked = f"`assay infer` pays the holders of its shares {show_part(provenance['royalty'])} of an inference's price."
    return ["", "## Royalty", "", f"{asked} Anyone who has these weights can run them elsewhere without paying."]


def _table(fields: Mapping[str, Any]) -> list[str]:
    rows = (f"| {_code(name)} | {_code(value)} |" for name, value in fields.items() if value is not None)
    return ["", "| Field | Value |", "|---|---|", *rows]


def _code(value: object) -> str:
    """Quotes a value as code, so that nothing in it can end the span, the cell or the line."""
    safe = (each if each.isprintable() and each not in "`|<>" else f"\\u{ord(each):04x}" for each in str(value))
    return f"`{''.join(safe) or ' '}`"
