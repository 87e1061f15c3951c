import pytest

from assay_protocol.atomic_files import write_atomically


@pytest.mark.parametrize("fsync", [False, True])
def test_a_file_is_replaced_and_only_its_owner_can_open_it(tmp_path, fsync):
    path = tmp_path / "file"
    path.write_bytes(b"something longer")

    write_atomically(path, iter([b"one ", memoryview(b"two")]), fsync=fsync)

    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"one two", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_that_fails_halfway_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    with pytest.raises(TypeError):
        write_atomically(path, [b"new", None])

    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
