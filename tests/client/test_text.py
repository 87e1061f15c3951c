import codecs

import pytest

from assay.errors import InputError
from assay.text import read_text

TEXT = "Café “naïve” – £5\n\n  indented\ttab\nlast\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "t.txt").write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert read_text(tmp_path / "t.txt", 1 << 20) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é\n\n".encode() + b"\xff", "line 3: this is not valid utf-8"),
        ("ok\nПривет".encode("cp1251"), "line 2: this is not valid utf-8.*data.encoding"),
        (codecs.BOM_UTF16_LE + b"a\0b", "not valid utf-16"),
        (b"plain text\nand a \0 byte", "line 2: it has a zero byte"),
    ],
)
def test_text_that_could_be_misread_is_refused(tmp_path, data, message):
    (tmp_path / "t.txt").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "t.txt", 1 << 20)


def test_a_named_encoding_is_used(tmp_path):
    (tmp_path / "t.txt").write_bytes("Привет".encode("cp1251"))
    assert read_text(tmp_path / "t.txt", 1 << 20, "cp1251") == "Привет"
