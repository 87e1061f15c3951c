"""Fuzzes a decoder, guided by coverage. After `.venv/bin/pip install atheris`:

    .venv/bin/python scripts/fuzz.py program|tensors SECONDS

It fails on any error but a refusal, on an input that takes over 5 s, and on memory over 1 GB.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["assay_engine"]):
    from assay_engine.edge_cases import cases
    from assay_engine.encoding import decode_bundles, decode_program, encode_bundles, encode_program
    from assay_engine.errors import InvalidProgramError, MalformedError
    from assay_engine.isa import Op
    from assay_engine.reference import ReferenceBackend
    from assay_engine.validation import cost_of

_RUNNABLE = 1 << 18


def program(data: bytes) -> None:
    try:
        decoded = decode_program(data)
    except (MalformedError, InvalidProgramError):
        return
    assert encode_program(decoded) == data
    cost = cost_of(decoded)
    if cost.products + cost.elements + cost.peak_bytes < _RUNNABLE:
        state, inputs = ([[spec.zeros() for spec in b] for b in each] for each in (decoded.state, decoded.inputs))
        ReferenceBackend().run(decoded, state, inputs)


def tensors(data: bytes) -> None:
    with suppress(MalformedError):
        assert encode_bundles(decode_bundles(data)) == data


def main(name: str, seconds: str) -> None:
    with tempfile.TemporaryDirectory() as corpus:
        for number, case in enumerate(case for op in Op for case in cases(op)):
            seed = encode_program(case.program) if name == "program" else encode_bundles(case.inputs)
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=4096", "-seed=1"]
        atheris.Setup([sys.argv[0], corpus, *limits], {"program": program, "tensors": tensors}[name])
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
