"""Reads Parquet, a few rows at a time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from assay.config.row_shapes import key_of
from assay.data.json_rows import parse_row
from assay.data.open_files import MAX_DATA_BYTES, MAX_NESTING, TOO_MUCH, DataFile, blocks, is_compressed
from assay.data.records import Number, Record, RowLocation, Skipped, is_blank, keyed, object_of
from assay.util.errors import InputError
from assay.util.home import home

_BATCH_ROWS, _BUFFER_BYTES = 64, 1 << 20


def parquet_records(file: DataFile, wanted_among: Callable[[Collection[str]], Collection[str]]) -> Iterator[Record]:
    """Columns that are not wanted may hold anything, so they are named and never read."""
    try:
        with ExitStack() as stack:
            table = _opened(file, stack)
            names = table.schema_arrow.names
            keys = [key_of(name) for name in names]
            wanted_keys = wanted_among(keys)
            wanted = [name for name, key in zip(names, keys, strict=True) if key in wanted_keys]
            _check_limits(file, table, wanted)
            filled = _filled(table)
            unread = {key: Skipped if name in filled else None for name, key in zip(names, keys, strict=True)}
            if not wanted:
                yield Record(RowLocation(file.path, 1), dict.fromkeys(keys, Skipped))
            for number, cells in enumerate(_rows(table, wanted), start=1):
                place = RowLocation(file.path, number)
                fields = keyed((column.name, _as_json(value, column.type, place)) for column, value in cells)
                if not all(map(is_blank, fields.values())):
                    yield Record(place, unread | fields)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{file.path}: this is not whole Parquet ({str(error)[:200]}). Save it again") from error
    except (ValueError, OverflowError) as error:
        fault = f"a value cannot be read as text ({str(error)[:100]})"
        raise InputError(f"{file.path}: {fault}. Save its column as strings") from error


def _filled(table: Any) -> set[str]:
    """The columns that hold more than nulls and empty lists, or whose statistics do not say."""
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    chunks = (group.column(each) for group in groups for each in range(group.num_columns))
    paths = {x.path_in_schema for x in chunks if not x.statistics or x.statistics.null_count != x.num_values}
    columns = (each for each in table.schema_arrow if _leaf(each.type) != pyarrow.null())
    return {x.name for x in columns if any(f"{path}.".startswith(f"{x.name}.") for path in paths)}


def _leaf(kind: Any) -> Any:
    return _leaf(kind.value_type) if pyarrow.types.is_list(kind) else kind


def _rows(table: Any, wanted: list[str]) -> Iterator[list[tuple[Any, Any]]]:
    """Each value with its column. A dictionary would hide one of two columns that share a name."""
    for batch in table.iter_batches(_BATCH_ROWS, columns=wanted):
        columns = list(batch.schema)
        for values in zip(*(each.to_pylist() for each in batch.columns), strict=True):
            yield list(zip(columns, values, strict=True))


def _opened(file: DataFile, stack: ExitStack) -> Any:
    if not is_compressed(file.path):
        source: Any = stack.enter_context(file.path.open("rb"))
    else:
        source = stack.enter_context(TemporaryFile(dir=home()))  # noqa: SIM115
        source.writelines(blocks(file.path))
    return pyarrow.parquet.ParquetFile(
        source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
    )


def _check_limits(file: DataFile, table: Any, wanted: list[str]) -> None:
    paths = [table.schema.column(each).path.split(".") for each in range(table.metadata.num_columns)]
    leaves = [number for number, path in enumerate(paths) if ".".join(path) in wanted or path[0] in wanted]
    if any(len(paths[each]) > MAX_NESTING for each in leaves):
        raise InputError(f"{file.path}: a column nests more than {MAX_NESTING} deep. Flatten it")
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    columns = [group.column(each) for group in groups for each in leaves]
    # A long run of one value takes no room in the file, and at least a byte each in memory.
    if sum(max(each.total_uncompressed_size, each.num_values) for each in columns) > MAX_DATA_BYTES:
        raise InputError(f"{file.path}: {TOO_MUCH}")


def _as_json(value: Any, kind: Any, place: RowLocation) -> Any:
    """As the JSON reader would give it."""
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        return parse_row(value.strip(), place)[0]
    kind = getattr(kind, "storage_type", kind)
    if isinstance(value, dict):
        # A struct has every field that any row has, so a null one is absent.
        given = ((name, each) for name, each in value.items() if each is not None)
        return {name: _as_json(each, kind.field(name).type, place) for name, each in given}
    if isinstance(value, list) and pyarrow.types.is_map(kind):
        return object_of((str(name), _as_json(each, kind.item_type, place)) for name, each in value)
    if isinstance(value, list):
        return [_as_json(each, kind.value_type, place) for each in value]
    if isinstance(value, bytes):
        return value.decode()
    if value is None or isinstance(value, str | bool):
        return value
    if not isinstance(value, int | float):
        return str(value)
    # Widened to 64 bits, 0.1 would be 0.10000000149011612.
    return None if value != value else Number(np.float32(value) if pyarrow.types.is_float32(kind) else value)
