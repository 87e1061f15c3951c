"""However a file was saved, it gives the rows that were typed, or an error that names the place."""

import bz2
import csv
import gzip
import io
import json
import lzma
import struct
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

import assay
from assay.config.job_file import load_job
from assay.data import open_files
from assay.data.sources import check_sources, rows_of
from assay.util.errors import InputError
from helpers.data_jobs import PAIRS, data_job, dialogue, jsonl

ROWS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]
LINES = jsonl(ROWS)


def table(header=("prompt", "completion"), rows=PAIRS, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO(), row_group_size=7)
    return data.getvalue()


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def read(path):
    sources = check_sources(load_job(path))
    return [tuple(turn.text for turn in row.turns) for _, row in rows_of(sources.files[0], sources.columns)]


SAVED = {
    "plain.jsonl": LINES,
    "mark.jsonl": LINES.encode("utf-8-sig"),
    "crlf.jsonl": LINES.replace("\n", "\r\n"),
    "blank lines.jsonl": "\n \n" + LINES.replace("}\n", "}\n\n") + '{"prompt": "", "completion": null}',
    "no last newline.jsonl": LINES.rstrip(),
    "joined.ndjson": jsonl(ROWS[:5]).encode("utf-8-sig") + jsonl(ROWS[5:]).encode("utf-8-sig"),
    "powershell.JSONL": LINES.encode("utf-16"),
    "capitals.jsonl": jsonl({"Prompt ": prompt, "COMPLETION": completion, "id": [1]} for prompt, completion in PAIRS),
    "number.jsonl": LINES.replace('"1.50"', "1.50"),
    "list.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"data": ROWS}, indent=1),
    "lines.json": LINES,
    "plain.csv": table(),
    "excel.csv": table(lineterminator="\r\n").encode("utf-8-sig"),
    "crlf in cells.csv": table().replace("\n", "\r\n"),
    "mac.csv": table().replace("\n", "\r"),
    "semicolons.CSV": table(delimiter=";"),
    "declared.csv": "sep=;\n" + table(delimiter=";"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "bars.csv": table(delimiter="|"),
    "titled.csv": "Support questions, May\n,\n\n" + table(("Prompt", " Completion")) + ",\n,\n",
    "empty columns.csv": table(("", "prompt", "completion", ""), [("", *each, "") for each in PAIRS]),
    "header again.csv": table(rows=PAIRS[:5]) + table(rows=PAIRS[5:]),
    "unicode text.tsv": table(delimiter="\t").encode("utf-16"),
    "plain.parquet": parquet(ROWS),
    "a.parquet.gz": gzip.compress(parquet([each | {"blob": b"\xff"} for each in ROWS])),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "unpacked by a browser.jsonl.gz": LINES,
    "a.csv.bz2": bz2.compress(table().encode()),
    "a.json.xz": lzma.compress(json.dumps(ROWS).encode()),
    "a.jsonl.zst": pyarrow.compress(LINES.encode(), "zstd", asbytes=True),
    "a.zip": zipped(**{"set/rows.csv": table(), "__MACOSX/set/._rows.csv": "\0"}),
}


@pytest.mark.parametrize("name", SAVED)
def test_rows_are_the_text_that_was_typed_however_they_were_saved(tmp_path, name):
    (tmp_path / "model").mkdir()
    assert read(data_job(tmp_path, name, SAVED[name])) == PAIRS


def test_saved_forms_have_one_data_root_and_any_other_text_has_another(tmp_path):
    names = "plain.jsonl", "mark.jsonl", "crlf.jsonl", "blank lines.jsonl", "no last newline.jsonl", "semicolons.CSV"
    (root,) = {assay.check_job(data_job(tmp_path, each, SAVED[each])).data_root for each in (*names, "plain.parquet")}
    changed = (LINES.replace(f'Answer {number}"', 'Answer"') for number in range(20))
    assert len({root, *(assay.check_job(data_job(tmp_path, "a.jsonl", each)).data_root for each in changed)}) == 21


@pytest.mark.parametrize(
    ("name", "content", "data", "rows"),
    [
        ("a.csv", 'text\nOne, two\n"Three\nfour"\n', "", [("One, two",), ("Three\nfour",)]),
        ("a.csv", 'prompt, completion\na, "b, c"\n', "", [("a", "b, c")]),
        ("a.tsv", 'prompt\tcompletion\n"Hi" she said\t"b\n', "", [('"Hi" she said', '"b')]),
        ("a.csv", "Text,Label\na,b\n", 'columns = {prompt = "text", completion = "LABEL"}', [("a", "b")]),
        ("a.tsv", 'prompt\tcompletion\n"a\tb\nc 15"\td\n', "", [('"a', "b"), ('c 15"', "d")]),
        ("a.csv", '"Row\nnumber, id",prompt,completion\n1,a,b\n', "", [("a", "b")]),
        ("a.csv", "Notes,,\nid,notes,stars\n1,a,5\n", 'columns = {text = "notes"}', [("a",)]),
        ("a.csv", "text\nд\n".encode("utf-8-sig"), 'encoding = "cp1251"', [("д",)]),
        ("a.zip", zipped(**{"./a.csv": "text\na\n"}), "", [("a",)]),
        ("a.jsonl", jsonl([{"items": [{}], "text": "a"}]), "", [("a",)]),
        ("a.csv", "prompt,answer\na,b\n", 'columns = {completion = "answer"}', [("a", "b")]),
        ("a.csv", "prompt,completion\nд,я\n".encode("cp1251"), 'encoding = "cp1251"', [("д", "я")]),
        ("a.csv", table(["messages"], [[json.dumps(dialogue("a", "b"))]]), "", [("a", "b")]),
        ("a.parquet", parquet([{"messages": dialogue("a", "b")}]), "", [("a", "b")]),
        ("a.parquet", parquet([{"prompt": "a", "completion": 7}]), "", [("a", "7")]),
        ("a.jsonl", jsonl([{"instruction": "a", "input": "b", "output": "c", "text": "d"}]), "", [("a\n\nb", "c")]),
        ("a.jsonl", jsonl([{"text": "a\u2028b\r\n" + "[" * 99}]), "", [("a\u2028b\r\n" + "[" * 99,)]),
    ],
)
def test_other_layouts_are_read_as_meant(tmp_path, name, content, data, rows):
    (tmp_path / "model").mkdir()
    assert read(data_job(tmp_path, name, content, data)) == rows


GOOD = jsonl([{"messages": dialogue("a", "b")}])
BROKEN = [
    ("a.jsonl", "", "a.jsonl has no rows. Fill it"),
    ("a.csv", "prompt,completion\n\n", "a.csv has no rows"),
    ("a.jsonl", GOOD + '\n{"messages": [}\n', r"a.jsonl, line 3 \(row 2\): this is not valid JSON.*column 15. Correct"),
    ("a.jsonl", '{"text": "a"\n' * 99, r"line 1 \(row 1\): this is not valid JSON"),
    ("a.jsonl", GOOD + "{'text': 'a'}", r"line 2 \(row 2\): .*double quotes"),
    ("a.jsonl", "My data\n" + GOOD, "line 1 .*'My data' does not start a JSON object"),
    ("a.json", '[{"text": "a"},', "cut short"),
    ("a.json", '{"data": [{"text": "a"}], "test": []}', "Save that list alone"),
    ("a.json", '{"text": {"0": "a"}}', "one record for each row"),
    (
        "a.jsonl",
        GOOD + jsonl([{"conversations": []}]),
        r"\(row 2\): it is a ShareGPT row, and those above are messages",
    ),
    ("a.jsonl", GOOD + '{"messages": [{"role": "cook", "content": "x"}]}', r"row 2\): message 1 .*unknown role 'cook'"),
    ("a.jsonl", GOOD + jsonl([{"messages": dialogue("a", None)}]), r"row 2\): the content of message 2 is null"),
    ("a.jsonl", jsonl([{"messages": dialogue([{"type": "image"}], "b")}]), "a part that is not text"),
    ("a.jsonl", jsonl([{"messages": [{"role": "assistant", "tool_calls": [1]}]}]), "does not name its tool"),
    ("a.jsonl", '{"messages": "hello"}', "not a list of messages"),
    ("a.jsonl", '{"text": "a", "Text": "b"}', "'text' is given twice"),
    ("a.jsonl", '{"text": "\\ud83d"}', "half of a character"),
    ("a.jsonl", '{"prompt": "a", "completion": NaN}', "'completion' is null"),
    ("a.jsonl", '{"text": ' + "[" * 500_000, "nests more than 32 deep"),
    ("a.csv", "messages\n" + "[" * 500_000, "nests more than 32 deep"),
    ("a.jsonl", jsonl([{"text": "a" * (1 << 20)}]), "1,048,576 characters at most"),
    ("a.csv", "text\n" + "a" * (2 << 20), "line 2: .*1,048,576 characters at most"),
    ("a.csv", 'text\n"' + "a\n" * (1 << 20), "line 2 .*characters at most"),
    ("a.csv", "Title\nq,a\n1,2\n", r"line 3 \(row 1\): it has 'q', 'a', and none of .*columns = "),
    ("a.csv", "prompt,completion\na,b\nc,d,e\n", r"line 3 \(row 2\): it has 3 cells.*double quotes"),
    ("a.csv", "prompt,completion\na,b\nTotal\n", r"line 3 \(row 2\): .*no 'completion'"),
    ("a.csv", 'prompt,completion\na,b\n"c,d\ne,f\n', r"line 3 \(row 2\): its double quotes do not pair up"),
    ("a.csv", "text\né\n".encode() + b"a\n" * 50_000 + b"\xff", "line 50003: this is not valid utf-8"),
    ("a.csv", "message,type\nsee,image\nhello,text\nlook,image\n", "it has 'message', 'type', and none of"),
    ("a.jsonl", jsonl([{"messages": dialogue(*"a" * 513)}]), "512 messages at most"),
    ("a.parquet", "text\na\n", "not whole Parquet"),
    ("a.parquet", parquet([{"q": "a"}]), "row 1: it has 'q', and none of"),
    ("a.jsonl.gz", gzip.compress(LINES.encode())[:-20], "cannot be unpacked"),
    ("a.xlsx", zipped(**{"xl/workbook.xml": ""}), "Save the sheet as CSV"),
    ("a.zip", zipped(**{"a.csv": "", "b.csv": ""}), "holds 2 data files"),
    ("a.pkl", "", "does not say its format"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[each[2][:40] for each in BROKEN])
def test_a_broken_file_is_refused_with_its_row_and_a_remedy(tmp_path, name, content, message):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match=message) as caught:
        read(data_job(tmp_path, name, content))
    assert name in str(caught.value)
    assert ". " in str(caught.value)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ('promt = "q"', "data.columns: .*Did you mean prompt"),
        ('prompt = "q", text = "a"', "no row has all of"),
        ('prompt = "q", completion = "Q"', "two fields have one column"),
        ('prompt = "q", completion = "b"', "it has 'q', 'a', and no 'b'"),
    ],
)
def test_columns_that_fit_no_row_are_refused(tmp_path, columns, message):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match=message):
        read(data_job(tmp_path, "a.csv", "q,a\n1,2\n", f"columns = {{{columns}}}"))


def test_data_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "sparse.txt").open("wb") as file:
        file.truncate(open_files.MAX_DATA_BYTES + 1)
    with pytest.raises(InputError, match="1 GiB at most"):
        open_files.DataFile.of(tmp_path / "sparse.txt", None)
    # Its end is missing, which would be the error if all of it were unpacked.
    (tmp_path / "bomb.txt.gz").write_bytes(gzip.compress(b"a" * (8 << 20))[:-20])
    with pytest.raises(InputError, match="1 GiB at most"):
        open_files.DataFile.of(tmp_path / "bomb.txt.gz", None, room_bytes=1 << 20)


def test_rows_are_whole_across_every_refill_of_the_reader(tmp_path):
    (tmp_path / "model").mkdir()
    texts = [f"{number}é\n" * (number * 997) for number in range(1, 50)]
    for name, content in [
        ("a.json", json.dumps([{"text": each} for each in texts])),
        ("a.csv", table(["text"], zip(texts))),
    ]:
        assert read(data_job(tmp_path, name, content)) == list(zip(texts))


def written(columns, names, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_arrays(columns, names), data := io.BytesIO(), **options)
    return data.getvalue()


HALVES = jsonl(ROWS[:9]).encode(), jsonl(ROWS[9:]).encode()
TALK = dialogue("Hello", "0.1")


@pytest.mark.parametrize(
    "content",
    [
        b"".join(map(bz2.compress, HALVES)),
        bytes(8).join(map(lzma.compress, HALVES)),
        b"".join(
            struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame
            for frame in (pyarrow.compress(each, "zstd", asbytes=True) for each in HALVES)
        ),
    ],
    ids=["pbzip2", "padded xz", "pzstd"],
)
def test_every_stream_of_a_compressed_file_is_read(tmp_path, content):
    assert read(data_job(tmp_path, "rows.jsonl", content)) == PAIRS


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
@pytest.mark.parametrize("damage", [lambda stream: b"?" + stream[1:], lambda stream: stream[:-9]], ids=["start", "end"])
def test_a_damaged_later_stream_is_not_passed_over(tmp_path, compress, damage):
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(data_job(tmp_path, "rows.jsonl", compress(HALVES[0]) + damage(compress(HALVES[1]))))


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ([pyarrow.array([TALK], pyarrow.list_(pyarrow.map_(pyarrow.string(), pyarrow.string())))], ["messages"]),
        ([pyarrow.array([list(map(json.dumps, TALK))]).cast(pyarrow.list_(pyarrow.json_()))], ["messages"]),
        ([pyarrow.array(["Hello"]), pyarrow.array([0.1], pyarrow.float32())], ["prompt", "completion"]),
    ],
    ids=["map", "JSON", "float32"],
)
def test_parquets_own_types_read_as_they_were_typed(tmp_path, columns, names):
    assert read(data_job(tmp_path, "rows.parquet", written(columns, names))) == [("Hello", "0.1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written([["a"], ["b"]], ["text", "text"]), "given twice"),
        (written([["hello"]], ["text"], compression="none", write_page_checksum=True).replace(b"hel", b"jel"), "CRC"),
        (written([pyarrow.array([1 << 30], pyarrow.date32())], ["text"]), "cannot be read as text"),
    ],
    ids=["two columns", "checksum", "date"],
)
def test_parquet_that_could_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(data_job(tmp_path, "rows.parquet", content))
