"""Four ways to run one processor, under each of which stock PyTorch gives other bits."""

import pytest

_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
_OLDEST = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "SSE41"}

each_setting = pytest.mark.parametrize(
    ("threads", "environment"),
    [(2, {}), (1, {}), (2, _AVX2 | {"ASSAY_MAX_CPU_ISA": "avx2"}), (2, _OLDEST | {"ASSAY_MAX_CPU_ISA": "portable"})],
    ids=["two threads", "one thread", "avx2", "no vector extensions"],
)
