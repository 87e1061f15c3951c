"""Text is Unicode or in the named encoding. Anything else is refused with its line, and nothing is guessed."""

import codecs
import gzip

import pyarrow
import pytest

from assay.data.open_files import DataFile
from assay.util.errors import InputError
from assay.util.text_files import read_text

TEXT = "Café “naïve” – £5 😀\n\n  indented\ttab\nlast\n"
LEGACY = {
    "cp1250": "Żółta łódź płynie",
    # Its ß and closing quote are one well-formed character of UTF-8.
    "cp1252": "Er sagte „Gruß“ für alle",
    "cp1251": "Добрый вечер",
    "cp1254": "Yağmur başladı",
    "shift_jis": "今日は晴れです",
    "gbk": "今天天气很好",
    "euc_kr": "좋은 아침입니다",
}


def saved(folder, data, name="t.txt"):
    (folder / name).write_bytes(data)
    return folder / name


def data_text(path, encoding=None):
    return "".join(DataFile.of(path, encoding).text())


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_reads_the_same_however_it_was_saved(tmp_path, encoding, mark, ending):
    path = saved(tmp_path, (mark + TEXT.replace("\n", ending) * 4000).encode(encoding))
    assert read_text(path, 1 << 20) == data_text(path) == TEXT * 4000


@pytest.mark.parametrize("length", [0, 1, (1 << 16) - 1, 1 << 16, (1 << 16) + 1])
def test_text_of_any_length_is_whole(tmp_path, length):
    path = saved(tmp_path, b"\r\n" * length)
    assert data_text(path) == "\n" * length
    assert next(DataFile.of(path, None).text()) == "\n" * min(length, 1 << 16)


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    text = f"plain\n{LEGACY[encoding]}\n"
    path = saved(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    with pytest.raises(InputError, match=r"t.txt, line 2: this is not valid utf-8. Save it as UTF-8.*data.encoding"):
        data_text(path)
    assert data_text(path, encoding) == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é\n\n".encode() + b"\xff", "line 3: this is not valid utf-8"),
        ("\ufffd\r".encode() * 100_000 + b"\xc3", "line 100001: this is not valid utf-8"),
        ("ok\ncafé".encode("cp1252"), "line 2: this is not valid utf-8"),
        (codecs.BOM_UTF16_LE + b"a\0\n\0b", "line 2: this is not valid utf-16"),
        (b"plain text\nand a \0 byte", "line 2: it has a zero byte"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_files_are_refused_with_no_word_of_a_key_that_they_lack(tmp_path, data, message):
    with pytest.raises(InputError, match=f"{message}.*Save it as UTF-8") as caught:
        read_text(saved(tmp_path, data), 1 << 20)
    assert "data.encoding" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "encoding", "line"),
    [(b"a\n\x81\n", "cp1252", 2), (b"a\nb\n\x82", "shift_jis", 3), ("a\n".encode("utf-16-le"), "utf-16", 1)],
)
def test_bytes_outside_the_named_encoding_are_refused(tmp_path, data, encoding, line):
    with pytest.raises(InputError, match=f"line {line}: this is not valid {encoding}.*data.encoding"):
        data_text(saved(tmp_path, data), encoding)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_named_encoding(tmp_path, encoding):
    assert data_text(saved(tmp_path, TEXT.encode(encoding)), "cp1250") == TEXT


def test_a_damaged_file_with_a_mark_is_not_told_to_name_an_encoding(tmp_path):
    with pytest.raises(InputError, match=r"line 2: this is not valid utf-8\. Save") as caught:
        data_text(saved(tmp_path, codecs.BOM_UTF8 + b"a\n\xe9\n"))
    assert "data.encoding" not in str(caught.value)


def test_the_named_byte_order_is_used_where_there_is_no_mark(tmp_path):
    # Its first two bytes are also a big-endian N.
    assert data_text(saved(tmp_path, "一二三".encode("utf-16-le")), "utf-16-le") == "一二三"


def test_utf8_is_never_garbled_by_a_named_legacy_encoding(tmp_path):
    text = "a\n" * 50_000 + "Może"
    path = saved(tmp_path, text.encode())
    with pytest.raises(InputError, match=r"valid UTF-8.*Leave data.encoding out"):
        data_text(path, "cp1250")
    assert data_text(path, "UTF8") == text
    assert data_text(saved(tmp_path, b"plain"), "cp1250") == "plain"


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: pyarrow.compress(data, "zstd", asbytes=True)])
def test_a_compressed_file_is_decoded_as_a_plain_one(tmp_path, compress):
    assert data_text(saved(tmp_path, compress((TEXT * 4000).encode("utf-16")))) == TEXT * 4000
    with pytest.raises(InputError, match="line 2: this is not valid utf-8"):
        data_text(saved(tmp_path, compress(b"a\n\xe9\n")))
