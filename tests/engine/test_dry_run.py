import pytest

from assay_engine.compiler.dry_run import probing
from assay_engine.errors import UnsupportedModelError


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValueError("\nno such layer\nand advice"), "it does not run: no such layer"),
        (KeyError(), "it does not run: KeyError"),
        (UnsupportedModelError("its own reason"), "its own reason"),
    ],
)
def test_whatever_a_model_raises_refuses_it_in_one_line(error, message):
    with pytest.raises(UnsupportedModelError) as refusal, probing("it does not run"):
        raise error
    assert str(refusal.value) == message
