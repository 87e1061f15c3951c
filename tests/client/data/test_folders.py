"""A folder or a glob gives its training files in one order, and says what it leaves out."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from assay.config.job_file import parse_job
from assay.data import find_files
from assay.data.find_files import data_files
from assay.util.errors import InputError

ROW = b'{"text": "a"}\n'


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(ROW)


def job_in(folder, train, more=""):
    text = f'[model]\nbase = "model"\n[data]\ntrain = {json.dumps(train)}\n{more}'
    (folder / "job.toml").write_text(text)
    return parse_job(text, folder / "job.toml")


def found(folder, train, more=""):
    files, warnings = data_files(job_in(folder, train, more))
    return [str(each.path.relative_to(folder)) for each in files], "\n".join(warnings).replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("train", "names"),
    [
        ("d", ["d/a.jsonl", "d/b.csv", "d/e/c.jsonl", "d/e/f/g.jsonl.gz"]),
        ("d/**", ["d/a.jsonl", "d/b.csv", "d/e/c.jsonl", "d/e/f/g.jsonl.gz"]),
        ("d/*", ["d/a.jsonl", "d/b.csv", "d/e/c.jsonl", "d/e/f/g.jsonl.gz"]),
        ("d/*.jsonl", ["d/a.jsonl"]),
        ("d/**/*.jsonl", ["d/a.jsonl", "d/e/c.jsonl"]),
        ("**/**/c.jsonl", ["d/e/c.jsonl"]),
        ("*/?/[a-c].jsonl", ["d/e/c.jsonl"]),
        (["d/e/", "d/a.jsonl"], ["d/e/c.jsonl", "d/e/f/g.jsonl.gz", "d/a.jsonl"]),
    ],
)
def test_folders_and_globs_find_their_files(tmp_path, train, names):
    write(tmp_path, "d/a.jsonl", "d/b.csv", "d/e/c.jsonl", "d/e/f/g.jsonl.gz")
    assert found(tmp_path, train) == (names, "")


@pytest.mark.parametrize("seed", range(4))
def test_the_order_is_the_same_however_the_file_system_lists_and_spells_names(tmp_path, monkeypatch, seed):
    accented = "d/e\u0301.jsonl" if seed % 2 else "d/é.jsonl"
    names = ["d/10.jsonl", "d/2.jsonl", "d/B.jsonl", "d/a/z.jsonl", "d/a-b.jsonl", "d/f.jsonl", accented]
    write(tmp_path, *random.Random(seed).sample(names, len(names)))
    monkeypatch.chdir(tmp_path)
    assert found(tmp_path, "d") == (names, "")
    assert found(Path(), "d") == (names, "")
    assert found(tmp_path, "d/é*") == ([accented], "")


def test_a_real_name_is_not_a_pattern(tmp_path):
    folder = tmp_path / "job [1]"
    write(folder, "a[1].jsonl", "a1.jsonl", "what?.jsonl", "whats.jsonl", "v[2]/a.jsonl", "v2/a.jsonl")
    for name in ("a[1].jsonl", "what?.jsonl"):
        assert found(folder, name) == ([name], "")
    assert found(folder, "v[2]") == found(folder, "v[2]/*.jsonl") == (["v[2]/a.jsonl"], "")
    assert found(folder, str(folder / "a?.jsonl")) == (["a1.jsonl"], "")


def test_what_tools_leave_beside_data_is_not_data(tmp_path):
    clutter = (
        ".a.jsonl .cache/b.jsonl __MACOSX/c.jsonl ~$a.csv README.md Readme.txt LICENSE dataset_info.json state.json"
    )
    write(tmp_path / "d", "a.jsonl", "license_plates.csv", "latest.jsonl", *clutter.split())
    assert found(tmp_path, "d") == (["d/a.jsonl", "d/latest.jsonl", "d/license_plates.csv"], "")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *(
            (each, "test or validation split")
            for each in (
                "test.jsonl",
                "validation-00000-of-00001.jsonl",
                "chat_val.jsonl",
                "dev/0.jsonl",
                "myTestSet.jsonl",
                "held-out.jsonl",
                "training_data/eval2.jsonl",
            )
        ),
        ("README_de.txt", "metadata"),
        ("tokenizer_config.json", "metadata"),
        ("lane.card.json", "metadata"),
    ],
)
def test_a_file_that_is_seldom_for_training_is_left_out_until_it_is_named(tmp_path, name, reason):
    write(tmp_path / "d", "train.jsonl", name)
    names, warnings = found(tmp_path, "d")
    assert names == ["d/train.jsonl"]
    assert re.match(f"Left out d/{name}, .*{reason}", warnings)
    assert found(tmp_path, ["d", f"d/{name}"]) == (["d/train.jsonl", f"d/{name}"], "")


def test_a_split_is_trained_on_only_where_the_path_spells_its_name(tmp_path):
    write(tmp_path, "d/train-0.jsonl", "d/test-0.jsonl", "test/a.jsonl")
    assert found(tmp_path, "d/*.jsonl")[0] == ["d/train-0.jsonl"]
    assert found(tmp_path, "d/test-*") == (["d/test-0.jsonl"], "")
    assert found(tmp_path, "test") == (["test/a.jsonl"], "")


def test_the_jobs_own_files_and_models_are_not_data(tmp_path):
    write(tmp_path, "a.jsonl", "template.txt", "model/rows.json", "out/assay.json", "out/base/merges.txt")
    names, warnings = found(tmp_path, ".", 'chat_template = "template.txt"')
    assert names == ["a.jsonl"]
    assert warnings.startswith("Left out model, out, as a model's folder")


def test_unknown_formats_are_counted_in_one_warning(tmp_path):
    write(tmp_path / "d", "a.jsonl", "b.tar.gz", *(f"c{number}.pdf" for number in range(7)))
    names, warnings = found(tmp_path, "d")
    assert names == ["d/a.jsonl"]
    assert re.fullmatch(r"Left out d/b.tar.gz, d/c0.pdf, .* and 3 more, as the format is not known.*", warnings)


def test_a_file_is_repeated_only_if_it_is_named_twice(tmp_path):
    write(tmp_path, "d/a.jsonl")
    (tmp_path / "d/b.jsonl").symlink_to("a.jsonl")
    for train in ("d", ["d", "d/*.jsonl"], ["d", "d/a.jsonl"]):
        names, warnings = found(tmp_path, train)
        assert names == ["d/a.jsonl"]
        assert "No repeat is trained" in warnings
    names, warnings = found(tmp_path, ["d/a.jsonl"] * 2)
    assert names == ["d/a.jsonl"] * 2
    assert "each repeat is trained" in warnings


def test_one_name_in_two_formats_gets_a_warning(tmp_path):
    write(tmp_path / "d", "a.jsonl", "a.jsonl.gz", "b.1.jsonl", "b.2.jsonl")
    assert found(tmp_path, "d")[1].startswith("d/a.jsonl, d/a.jsonl.gz are all trained on")


@pytest.mark.parametrize("train", ["d", "d/**/*.jsonl"])
def test_links_are_followed_but_not_in_circles(tmp_path, train):
    write(tmp_path, "d/a.jsonl", "elsewhere/b.jsonl", "outside.jsonl")
    for link, target in {"d/here": ".", "d/up": "..", "d/more": "../elsewhere", "elsewhere/back": "../d"}.items():
        (tmp_path / link).symlink_to(target)
    names, warnings = found(tmp_path, train)
    assert names == ["d/a.jsonl", "d/more/b.jsonl"]
    assert warnings.startswith("Left out d/here, d/more/back, d/up, as a link")


@pytest.mark.parametrize("target", ["gone.jsonl", "b.jsonl"])
def test_a_broken_link_to_data_is_refused(tmp_path, target):
    write(tmp_path, "d/a.jsonl")
    (tmp_path / "d/b.jsonl").symlink_to(target)
    with pytest.raises(InputError, match=r"b.jsonl: .*Check the path"):
        found(tmp_path, "d")


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jsonl")
    with pytest.raises(InputError, match="not a file"):
        found(tmp_path, "*.jsonl")


@pytest.mark.parametrize(
    ("names", "train", "message"),
    [
        (["d/README.md"], "d", "data.train: no data file is found at .*d. Check the path"),
        (["d/a.jsonl"], ["d", "d/*.csv"], r"no data file is found at .*\*.csv"),
        (["d/a.JSONL"], "d/*.jsonl", "no data file is found"),
        ([], "gone/*.jsonl", "no data file is found"),
        ([], "gone.jsonl", "gone.jsonl: No such file"),
        (["d/data-0.arrow", "d/state.json"], "d", "data-0.arrow, as the format is not known.*parquet"),
        (["d/test.jsonl"], "d", "no data file .*test or validation split"),
        (["d/a.jsonl", "d/passwords.txt"], "d", "may be notes: .*passwords.txt. Name the files"),
        (["d/train.csv", "d/test.csv", "d/all.csv"], "d/*", "none of them has .*all.csv. Name the files"),
    ],
)
def test_no_data_or_a_doubtful_mixture_is_refused(tmp_path, names, train, message):
    write(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        found(tmp_path, train)


def test_a_glob_for_each_kind_takes_a_mixture(tmp_path):
    write(tmp_path, "d/a.jsonl", "d/b.txt")
    assert found(tmp_path, ["d/*.jsonl", "d/*.txt"]) == (["d/a.jsonl", "d/b.txt"], "")


def test_too_many_files_are_refused_before_any_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(find_files, "MAX_FILES", 3)
    write(tmp_path / "d", "a.jsonl", "b.jsonl", "c.jsonl")
    assert len(found(tmp_path, "d")[0]) == 3
    (tmp_path / "d/0.jsonl").symlink_to("gone")
    with pytest.raises(InputError, match="3 files and folders at most"):
        found(tmp_path, "d")


def test_the_limit_of_size_is_for_all_files_together(tmp_path, monkeypatch):
    monkeypatch.setattr(find_files, "MAX_DATA_BYTES", 2 * len(ROW))
    write(tmp_path / "d", "a.jsonl", "b.jsonl", "c.jsonl")
    with pytest.raises(InputError, match=r"c.jsonl: .*GiB at most"):
        found(tmp_path, "d")


def test_a_folder_of_mixed_encodings_is_read_rightly_or_refused(tmp_path):
    (tmp_path / "d").mkdir()
    for encoding in ("cp1250", "utf-8-sig", "utf-16"):
        (tmp_path / f"d/{encoding}.txt").write_text("Żółw", encoding)
    job = job_in(tmp_path, "d", 'encoding = "cp1250"')
    assert ["".join(each.text()) for each in data_files(job)[0]] == ["Żółw"] * 3
    (tmp_path / "d/unmarked.txt").write_text("Żółw", "utf-8")
    with pytest.raises(InputError, match=r"unmarked.txt: it is valid UTF-8"):
        data_files(job)
