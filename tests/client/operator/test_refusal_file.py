import pytest

from assay.operator.refusal_file import MAX_LIST_BYTES, RefusalFile, read_list
from assay.util.errors import InputError

BUILDER = "0x" + "12" * 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    lines = ["# why", "", " Job 7 ", "12 # spam", f"builder {BUILDER}"]
    (path := tmp_path / "list").write_bytes(end.join(lines).encode(encoding))
    assert (read_list(path).jobs, read_list(path).builders) == ({7, 12}, {BUILDER})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "it is empty"), ("1\njob x", "line 2"), ("0x12", "not an address"), ("#" * (MAX_LIST_BYTES + 1), "list")],
    ids=["empty", "no entry", "short", "large"],
)
def test_a_broken_list_refuses_every_job_until_it_is_mended(tmp_path, text, cause):
    (path := tmp_path / "list").write_text("job 1")
    listed = RefusalFile(path)
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_list(path)
    assert listed().fault
    path.write_text("job 23")
    assert (listed().fault, listed().jobs) == (None, {23})
