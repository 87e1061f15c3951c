"""No row is both held out and trained on."""

import random
from collections import Counter

import pytest

import assay
from helpers.command_line import User
from helpers.data_jobs import corpus_of, data_job, jsonl, rows_in
from helpers.tiny_jobs import TEXT


def numbered(numbers):
    return jsonl(
        {"id": at, "prompt": f"Q{each}", "completion": "word " * (each % 5 + 1)} for at, each in enumerate(numbers)
    )


@pytest.mark.parametrize("seed", range(8))
def test_all_copies_of_a_row_lie_on_one_side_and_about_the_share_is_held_out(tmp_path, seed):
    rng = random.Random(seed)
    numbers = [each for each in range(60) for _ in range(rng.choice((1, 2, 5)))] + [0] * rng.choice((0, 400))
    rng.shuffle(numbers)
    corpus = corpus_of(data_job(tmp_path, "a.jsonl", numbered(numbers), more=f"[training]\nseed = {seed}"))
    train, held_out = rows_in(corpus.train), rows_in(corpus.held_out)
    assert set(train).isdisjoint(held_out)
    assert sorted(Counter(train + held_out).values()) == sorted(Counter(numbers).values())
    assert corpus.tally.held_out_tokens == sum(map(len, held_out))
    assert 0.07 < corpus.tally.held_out_tokens / corpus.tally.tokens <= 0.1


def test_the_rarer_of_two_rows_is_held_out(tmp_path):
    corpus = corpus_of(data_job(tmp_path, "a.jsonl", numbered([1] * 50 + [2] * 20)))
    assert (len(rows_in(corpus.train)), len(rows_in(corpus.held_out))) == (50, 20)


def test_one_row_repeated_is_trained_and_no_loss_is_claimed_for_it(tmp_path):
    job = data_job(tmp_path, "a.jsonl", numbered([1] * 3), more="[training]\nlanes = 1\nrounds = 1\nsteps = 2")
    report = User(tmp_path).report("job", "run", job)
    assert (report["eval_loss_start"], report["eval_loss_end"]) == (None, None)
    assert report["tokens_trained"] > 0
    assert [each[:21] for each in report["warnings"]] == ["Every row is the same"]


def test_a_document_whose_end_repeats_an_earlier_part_gets_a_warning(tmp_path):
    text = " ".join(random.Random(0).choices(TEXT.split(), k=4000))
    assert assay.check_job(data_job(tmp_path, "a.txt", text)).warnings == []
    assert "repeats an earlier part" in assay.check_job(data_job(tmp_path, "a.txt", f"{text} {text}")).warnings[0]
