"""The job file's keys for shares, guardians, privacy and federation, and the options that go with them."""

from pathlib import Path

import pytest

from assay.config.job_file import parse_job
from assay.config.privacy_table import LEAST_SEED
from assay.operator.launch import _share_value
from assay.util.amounts import TOKEN, parse_part
from assay.util.errors import InputError

BASE, DATA = '[model]\nbase = "m"\n', '[data]\ntrain = "t.txt"\n'
SEEDED, ADDRESS = f"{DATA}[training]\nseed = {LEAST_SEED}\n", "0x" + "12" * 20


def job_of(text):
    return parse_job(BASE + text, Path("job.toml"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{DATA}[payment]\nequity = 1.5", "payment.equity: it must be less than or equal to 1"),
        (f"{DATA}[payment]\nequity = nan", "payment.equity"),
        (f"{DATA}[payment]\nroyalty = 0.00001", "steps of 0.0001"),
        (f"{DATA}[halting]\nguardian = {ADDRESS}", "Put it in quotes"),
        (f"{DATA}[privacy]", "needs a seed that nobody can guess"),
        (f'{SEEDED}[privacy]\nsolvers = ["bob"]', "not an address"),
        (f"{SEEDED}[privacy]\nsolver = []", "Did you mean solvers"),
        (f"{SEEDED}[privacy]\nbond = 0.5", "privacy.bond"),
        (f"{DATA}[federation]", "each holder brings its own"),
        ('[training]\nmethod = "ddp"\n[federation]', "federated lanes train by"),
        ('[federation]\ncards = ["a"]\nquorum = 2', "quorum is more"),
        ('[federation]\ncards = ["a"]\nallow_unaudited = ["b"]', "and cards does not"),
    ],
)
def test_a_bad_option_is_refused_by_its_key(text, cause):
    with pytest.raises(InputError, match=cause):
        job_of(text)


def test_parts_are_exact_and_a_federated_job_is_private():
    payment = job_of(f"{DATA}[payment]\nequity = 1\nroyalty = 0.0029\nfounder = 0.57").payment
    assert (payment.equity_points, payment.royalty_points, payment.founder_points) == (10_000, 29, 5700)
    assert (job_of(DATA).privacy is None, job_of("[federation]").privacy is None) == (True, False)
    assert [parse_part("x", each) for each in ("0.29", 0.57, "12.5%", 1, "0")] == [2900, 5700, 1250, 10_000, 0]


@pytest.mark.parametrize("text", ["20", "-0.1", "0.00001", "100.01%", "%", "nan", "0,5"])
def test_what_is_no_part_of_a_whole_is_refused(text):
    with pytest.raises(InputError, match="--cut: it is a part of a whole"):
        parse_part("--cut", text)


def test_a_shares_value_is_for_all_jobs_or_one_or_a_builders():
    given = map(_share_value, ["2", "7=5e-1", "8=0", f"{ADDRESS}=1"])
    assert dict(given) == {None: 2 * TOKEN, 7: TOKEN // 2, 8: 0, ADDRESS: TOKEN}
    for text in ("bob=1", "7=", "cheap"):
        with pytest.raises(InputError, match="--share-value"):
            _share_value(text)
