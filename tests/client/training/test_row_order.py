"""The order of a job's rows, which its programs work out."""

import numpy as np
import pytest

from assay.training.row_order import first_places, text_windows, whole_rows


@pytest.mark.parametrize("tokens", [17, 18, 32, 33, 1000])
def test_each_pass_reads_its_windows_once_and_stays_inside_the_stream(tokens):
    windows = max((tokens - 16) // 16, 1)
    starts = first_places(text_windows(tokens, 16), 10 * windows, seed=0)
    assert 0 <= starts.min() <= starts.max() <= tokens - 17
    assert (np.diff(np.sort(starts.reshape(10, windows))) == 16).all()


def test_each_pass_cuts_the_stream_at_its_own_offset():
    assert len(set(first_places(text_windows(1000, 16), 61 * 20, seed=0) % 16)) > 8


@pytest.mark.parametrize("seed", [0, 1, (1 << 63) - 1])
@pytest.mark.parametrize("rows", [1, 2, 3, 64, 1009])
def test_each_pass_reads_every_row_once(rows, seed):
    passes = first_places(whole_rows(rows), 3 * rows, seed).reshape(3, rows)
    assert (np.sort(passes) == np.arange(rows)).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_sorted_file_is_read_in_no_order_of_its_own_or_of_another_pass_or_seed(seed):
    rows = 20_000
    first, second = first_places(whole_rows(rows), 2 * rows, seed).reshape(2, rows)
    for other in (np.arange(rows), np.roll(first, 1), second, first_places(whole_rows(rows), rows, seed + 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.05
    # With a true shuffle, a batch's share of rows from the file's first half has this variance.
    assert (first.reshape(-1, 50) < rows // 2).mean(1).var() == pytest.approx(0.25 / 50, rel=0.25)
    assert (abs(np.diff(first)) == 1).mean() < 0.002
