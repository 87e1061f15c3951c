"""Assay: bit-exact training among strangers.

These names load on first use. Nodes import this package, and must not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.exact_init import ExactInit
    from assay.jobfile import TrainingTable as Training
    from assay.sdk import ModuleJob, ModuleRun, compile_module
    from assay_engine.errors import AssayError

__all__ = ["AssayError", "ExactInit", "ModuleJob", "ModuleRun", "Training", "compile_module"]

_HOMES = {
    "AssayError": ("assay_engine.errors", "AssayError"),
    "ExactInit": ("assay.exact_init", "ExactInit"),
    "ModuleJob": ("assay.sdk", "ModuleJob"),
    "ModuleRun": ("assay.sdk", "ModuleRun"),
    "Training": ("assay.jobfile", "TrainingTable"),
    "compile_module": ("assay.sdk", "compile_module"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'assay' has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(import_module(module), attribute)
