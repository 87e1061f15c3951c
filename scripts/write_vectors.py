"""Writes the vectors that the interpreter, the back ends and the Solidity referee all replay."""

import argparse
import json
from pathlib import Path

from assay_engine.edge_cases import Case, cases
from assay_engine.encoding import encode_bundles, encode_instruction
from assay_engine.isa import Op
from assay_engine.reference import evaluate
from assay_engine.tensor import raw_bytes

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "vectors"


def vector(case: Case) -> dict[str, str]:
    return {
        "instruction": encode_instruction(case.instruction).hex(),
        "inputs": encode_bundles(case.inputs).hex(),
        "result": raw_bytes(evaluate(case.instruction, case.operand_tensors)).hex(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=FOLDER)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for op in Op:
        text = json.dumps([vector(case) for case in cases(op)], indent=2)
        (folder / f"{op.name.lower()}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
