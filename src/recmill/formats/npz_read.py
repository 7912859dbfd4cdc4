"""NumPy's .npz archives to records, a run of rows at a time. Nothing is ever unpickled.

An array `x` may have companions that say what NumPy cannot: see `npz_write`.
"""

import contextlib
import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from recmill._native import Spans
from recmill.aliases import Stream
from recmill.chunks import ChunkSizer
from recmill.codec.absence import Nullable
from recmill.codec.batch import object_array
from recmill.codec.columns import AnyColumn, as_column, field_of
from recmill.codec.ragged import Ragged
from recmill.codec.saved_schema import schema_from_json
from recmill.codec.schema import Schema, with_kind
from recmill.errors import RecmillError, SchemaError
from recmill.formats.file_objects import Readable, explain_unreadable
from recmill.formats.importing import Import, Request, agreed_floats
from recmill.formats.npz_write import BYTE_SPLITS, PRESENT, ROW_SPLITS, STEP_SPLITS
from recmill.storage.protocol import File
from recmill.threads import ordered_map

_RUN_BYTES = 2 << 20
_LEVELS = (STEP_SPLITS, ROW_SPLITS, BYTE_SPLITS)  # from the outside in
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, ValueError,
    NotImplementedError, OverflowError,
)  # fmt: skip


class _Array:
    """One member, read in order."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self.name = info.filename.removesuffix(".npy")
        if info.flag_bits & 1:
            raise ValueError(f"{self.name!r} is encrypted")
        self._stream: IO[bytes] = archive.open(info)
        is_first = npy.read_magic(self._stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(self._stream)
        if self.dtype.hasobject:
            raise SchemaError(
                f"{self.name!r} holds pickled objects, which are never loaded; save it as numbers "
                "or text, or leave it out with columns="
            )
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or self._stream.tell() + self.nbytes != info.file_size:
            raise ValueError(f"{self.name!r} has not the size of its shape, {self.shape}")
        self._whole: NDArray[Any] | None = None
        self._at = 0

    def take(self, rows: int) -> NDArray[Any]:
        """The next rows. An array of no dimensions is the same in every row."""
        if self.shape and not self._is_fortran:
            return self._read((rows, *self.shape[1:]))
        if self._whole is None:  # the rows of a column-major array are spread all over it
            self._whole = self._read(self.shape[::-1]).T
        self._at += rows
        if not self.shape:
            return np.broadcast_to(self._whole, (rows,))
        return self._whole[self._at - rows : self._at]

    def _read(self, shape: tuple[int, ...]) -> NDArray[Any]:
        size = math.prod(shape) * self.dtype.itemsize
        if size > self.nbytes or len(data := self._stream.read(size)) < size:
            raise ValueError(f"{self.name!r} ends early")
        if not size:
            return np.empty(shape, self.dtype)
        return np.frombuffer(data, self.dtype).reshape(shape)


class _NpzColumn:
    """An array and its companions."""

    def __init__(self, archive: zipfile.ZipFile, name: str, infos: dict[str, zipfile.ZipInfo]):
        self._name = name
        self._values = _Array(archive, infos[name])
        self._levels = {e: _Array(archive, infos[name + e]) for e in _LEVELS if name + e in infos}
        has_gaps = name + PRESENT in infos
        self._present = _Array(archive, infos[name + PRESENT]) if has_gaps else None
        arrays = [*self._levels.values(), self._values]
        self.nbytes = sum(array.nbytes for array in arrays)
        self.rows = arrays[0].shape[0] - bool(self._levels) if arrays[0].shape else None
        for splits in self._levels.values():
            if splits.dtype.kind not in "iu" or len(splits.shape) != 1 or splits.take(1)[0] != 0:
                raise ValueError(f"{splits.name!r} is not integers that start at 0")
        if self._present and (self._present.dtype.kind, *self._present.shape) != ("b", self.rows):
            raise ValueError(f"{self._present.name!r} is not one bool for each row")
        self._ends = dict.fromkeys(self._levels, 0)

    def take(self, rows: int) -> dict[str, AnyColumn]:
        """The next rows; a structured array gives a column for each of its fields."""
        bounds, count = {}, rows
        for ending, splits in self._levels.items():
            start = self._ends[ending]
            bounds[ending] = np.concatenate([[0], splits.take(count).astype(np.int64) - start])
            if (np.diff(bounds[ending]) < 0).any():
                raise ValueError(f"{splits.name!r} does not rise")
            count = int(bounds[ending][-1])
            self._ends[ending] += count
        present = self._present.take(rows) if self._present else None
        columns: dict[str, AnyColumn] = {}
        for name, array in _fields(self._name, self._values.take(count)):
            column: Any = array
            for ending, cuts in reversed(bounds.items()):
                column = Ragged(column, cuts)
                if ending == BYTE_SPLITS:
                    column = object_array([row.tobytes() for row in column])
            values: Any = as_column(name, column if present is None else column[present])
            columns[name] = values if present is None else Nullable.of(values, present)
        return columns

    def check_end(self) -> None:
        """Splits that stop short would leave values out."""
        sizes = [a.shape[0] - 1 for a in self._levels.values()][1:] + list(self._values.shape[:1])
        if self._levels and list(self._ends.values()) != sizes:
            raise ValueError(f"the splits of {self._name!r} do not cover its values")


def _fields(name: str, array: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    if array.dtype.names:
        for inner in array.dtype.names:
            yield from _fields(f"{name}/{inner}", array[inner])
    elif array.dtype.kind == "M":
        yield name, np.datetime_as_string(array)
    else:
        yield name, array.astype(array.dtype.newbyteorder("="), copy=False)


@contextlib.contextmanager
def _opened(file: File) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        with zipfile.ZipFile(Readable(file)) as archive:
            infos = {i.filename[:-4]: i for i in archive.infolist() if i.filename.endswith(".npy")}
            if archive.infolist() and not infos:
                raise RecmillError("this ZIP archive holds no .npy array; unpack it first")
            yield archive, infos
    except RecmillError as error:
        error.path = error.path or file.path
        raise
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise explain_unreadable(file, error, ".npz", "ZIP") from None


def _names(infos: dict[str, zipfile.ZipInfo]) -> list[str]:
    companions = {name + ending for name in infos for ending in (*_LEVELS, PRESENT)}
    return [name for name in infos if name not in companions]


def _row_count(columns: dict[str, _NpzColumn]) -> int:
    counts = {column.rows: name for name, column in columns.items() if column.rows is not None}
    if len(counts) > 1:
        sizes = " and ".join(f"{name!r} has {rows}" for rows, name in list(counts.items())[:4])
        raise SchemaError(f"the arrays differ in rows: {sizes}; pick some with columns=")
    return next(iter(counts), int(bool(columns)))


def read(files: list[File], request: Request) -> Import:
    """Each array is a column, with a row for each record."""
    present, fields, count = {}, dict[str, Schema](), 0
    for file in files:
        with _opened(file) as (_, infos):
            present[file.path] = _names(infos)
    names = request.pick((n for each in present.values() for n in each), check_schema=False)
    wanted = {path: [n for n in names if n in own] for path, own in present.items()}
    for file in files:
        with _opened(file) as (archive, infos):
            columns = {n: _NpzColumn(archive, n, infos) for n in wanted[file.path]}
            rows = _row_count(columns)
            count, fields[file.path] = count + rows, {}
            for name, column in columns.items():
                if infos[name].comment.startswith(b'{"version"'):
                    fields[file.path] |= schema_from_json(json.loads(infos[name].comment))
                elif rows:
                    for key, values in column.take(1).items():
                        fields[file.path][key] = request.schema.get(key) or field_of(key, values)
    if count:
        request.check_schema(name for each in fields.values() for name in each)
    floats = agreed_floats(fields, request)

    def runs(files: list[File]) -> Stream[tuple[str, int, dict[str, AnyColumn]]]:
        for file in files:
            with _opened(file) as (archive, infos):
                columns = {n: _NpzColumn(archive, n, infos) for n in wanted[file.path]}
                rows = _row_count(columns)
                size = sum(column.nbytes + 16 * rows for column in columns.values())
                step = ChunkSizer(2 * _RUN_BYTES).learn(rows, size)
                for start in range(0, rows, step):
                    length = min(step, rows - start)
                    parts = [column.take(length) for column in columns.values()]
                    yield file.path, length, {n: v for part in parts for n, v in part.items()}
                for column in columns.values():
                    column.check_end()

    def encode(run: tuple[str, int, dict[str, AnyColumn]]) -> Spans:
        path, rows, columns = run
        own = {n: with_kind(f, "float32") if n in floats else f for n, f in fields[path].items()}
        return request.encode(columns, rows, path, own)

    return Import(count, files, lambda some: ordered_map(encode, runs(some)))
