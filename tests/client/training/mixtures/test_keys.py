"""The keys of `[training]` that shape a mixture."""

import pytest
import torch

import assay
from assay.training.methods.mixture.routing import levels_of
from assay.util.errors import InputError
from assay_engine.compiler.learner import Learner
from helpers.tiny_jobs import write_job
from helpers.tiny_mixtures import DIPACO, DMOE


@pytest.mark.parametrize(
    ("options", "levels"),
    [({}, "00011"), ({"cuts": [3]}, "00001"), ({"modules": [1, 2, 2]}, "00122"), ({"cuts": [1]}, "00111")],
)
def test_blocks_are_dealt_to_levels(options, levels):
    """The embedding, three blocks, and the head."""
    blocks = torch.nn.ModuleList(torch.nn.Linear(4, 4, bias=False) for _ in range(3))
    module = torch.nn.ModuleDict({"a": torch.nn.Embedding(2, 4), "b": blocks, "c": torch.nn.Linear(4, 2, bias=False)})
    assert levels_of(Learner(module, None), assay.Training(method="dipaco", **options)) == tuple(map(int, levels))


@pytest.mark.parametrize(
    ("given", "modules", "lanes"),
    [({}, [2, 2], 4), ({"lanes": 6}, [2, 3], 6), ({"lanes": 2}, [1, 2], 2), ({"modules": [2, 1, 4]}, [2, 1, 4], 8)],
)
def test_lanes_and_modules_follow_from_each_other(given, modules, lanes):
    training = assay.Training(method="dipaco", **given)
    assert (training.modules, training.lanes) == (modules, lanes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (DIPACO | {"modules": [2, 3], "lanes": 4}, "modules makes 6 paths"),
        (DIPACO | {"modules": [4]}, "2 to 8 levels"),
        (DIPACO | {"modules": []}, "2 to 8 levels"),
        (DIPACO | {"modules": [2, 0]}, "training.modules.1"),
        (DIPACO | {"modules": ["2", 2]}, "training.modules.0"),
        (DIPACO | {"modules": [200, 200]}, "2 to 256 paths, not 40,000"),
        (DIPACO | {"lanes": 1}, "2 to 256 paths, not 1"),
        (DIPACO | {"lanes": 300}, "2 to 256 paths, not 300"),
        (DIPACO | {"cuts": [1, 2]}, "2 levels need 1 cut"),
        (DIPACO | {"cuts": [2]}, "level 2 would have no weights"),
        (DIPACO | {"modules": [2, 1, 1]}, "level 2 would have no weights"),
        (DIPACO | {"retrain": [1]}, 'retrain does nothing in "dipaco"'),
        (DIPACO | {"model": {"lora_rank": 2}}, "trains every weight"),
        (DIPACO | {"text": "a" * 2000}, "no row's first 6 tokens lead to lane 2. Raise prefix"),
        (DMOE | {"lanes": 60}, "2 to 59 experts, not 60"),
        (DMOE | {"top_k": 4}, "more than the 3 experts"),
        (DMOE | {"retrain": [0]}, "from 1 to 3"),
        (DMOE | {"prefix": 2000}, "training.prefix"),
        ({"prefix": 4}, 'prefix does nothing in "diloco"'),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_key_that_does_not_fit_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        assay.check_job(write_job(tmp_path, **options))


def test_a_module_of_ones_own_has_no_text_to_route():
    with pytest.raises(InputError, match="routes text by its first tokens"):
        assay.compile_module(torch.nn.Linear(2, 2), None, [torch.ones(4, 2)], assay.Training(method="dmoe"))
