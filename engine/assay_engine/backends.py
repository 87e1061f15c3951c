"""Back ends by name, each proved on worst-case vectors before it is handed out."""

import logging
from typing import Protocol

from assay_engine.errors import BackendError
from assay_engine.floating_point import require_exact_mode
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures
from assay_engine.tensor import Bundles

BACKENDS = ("reference", "cpu")

log = logging.getLogger(__name__)


class Backend(Protocol):
    def prepare(self, program: Program) -> None:
        """Does whatever makes the first run as quick as the rest."""

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1) -> Bundles:
        """The results of a valid program, in new arrays. Each step's results are the next one's state."""


def open_backend(name: str, threads: int = 1) -> Backend:
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose {' or '.join(BACKENDS)}")
    require_exact_mode()
    if name == "reference":
        return ReferenceBackend()

    from assay_engine.cpu.backend import CpuBackend
    from assay_engine.cpu.target import host_targets

    for target in host_targets():
        backend = CpuBackend(target, threads)
        wrong = failures(backend.run)
        if not wrong:
            return backend
        log.warning("the %s kernels are inexact here (%s); trying slower ones", target.name, ", ".join(wrong))
    raise BackendError("the cpu back end failed its self-test on this machine: use --backend reference")
