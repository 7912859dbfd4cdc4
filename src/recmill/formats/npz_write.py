"""Records to an .npz archive that `np.load` reads without pickle.

A feature `x` is the array `x`, and what NumPy cannot say goes in companions. `x:present` marks
the records that have it. `x:row_splits` and `x:step_splits` bound lists and feature lists, as in
a Ragged. With `x:byte_splits`, `x` is uint8 and each value is a stretch of it. The ZIP comment of
`x` is a saved schema, which says how it was stored.
"""

import dataclasses
import functools
import itertools
import json
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from recmill._native import Spans
from recmill.codec.absence import Nullable
from recmill.codec.columns import AnyColumn, feature_error
from recmill.codec.ragged import Ragged
from recmill.codec.saved_schema import schema_to_json
from recmill.codec.schema import (
    Field,
    Fixed,
    Raw,
    Sequence,
    Shape,
    Tensor,
    VarLen,
    step_of,
)
from recmill.codec.tensor import raw_bytes
from recmill.formats.exporting import Export
from recmill.formats.file_objects import Writable
from recmill.storage.outputs import Output
from recmill.tfrecord.records import Records
from recmill.threads import closed_after, ordered_map

PRESENT, STEP_SPLITS, ROW_SPLITS, BYTE_SPLITS = (
    ":present", ":step_splits", ":row_splits", ":byte_splits",
)  # fmt: skip

_Pieces = Iterable[NDArray[Any]]
_PIECE_BYTES = 1 << 20
_MOST_PADDING = 4  # how many times longer than the mean a fixed-width string may be


class _Spooled:
    """An array that grows in a file that all arrays share: an archive takes one at a time."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._pieces: list[tuple[int, int]] = []
        self.rows = 0

    def add(self, array: NDArray[Any]) -> None:
        self.dtype, self.inner = array.dtype, array.shape[1:]
        self._pieces.append((self._spool.tell(), len(array)))
        self._spool.write(raw_bytes(array).data)
        self.rows += len(array)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for offset, rows in self._pieces:
            piece = np.empty((rows, *self.inner), self.dtype)
            self._spool.seek(offset)
            self._spool.readinto(raw_bytes(piece).data)  # type: ignore[attr-defined]
            yield piece


class _SpooledFeature:
    """One feature's arrays."""

    def __init__(self, name: str, field: Field, spool: IO[bytes]) -> None:
        self._name, self._field = name, field
        self._values, self._sizes, self._present = (_Spooled(spool) for _ in range(3))
        self._lengths = [_Spooled(spool), _Spooled(spool)]  # of lists, from the outside in
        self._depth = self._longest = 0
        self._has_gaps = self._ends_in_zero = self._is_strings = False

    def add(self, column: AnyColumn) -> None:
        values: Any = column
        present = np.ones(len(column), bool)
        if isinstance(column, Nullable):
            values, present, self._has_gaps = _filled(column), column.present, True
        self._present.add(present)
        self._depth = 0
        while isinstance(values, Ragged):
            self._lengths[self._depth].add(values.row_lengths())
            values, self._depth = values.values, self._depth + 1
        self._is_strings = values.dtype == object
        if not self._is_strings:
            self._values.add(values)
            return
        spans = Spans.from_objects(values.ravel().tolist())
        data, sizes = spans.join(), spans.sizes()
        self._values.add(data)
        self._sizes.add(sizes.reshape(values.shape))
        self._longest = max(self._longest, int(sizes.max(initial=0)))
        self._ends_in_zero |= not data[sizes.cumsum()[sizes > 0] - 1].all()

    def store(self, archive: zipfile.ZipFile) -> None:
        name, add = self._name, functools.partial(_add_array, archive)
        note = json.dumps(schema_to_json({name: self._field})).encode()
        if not self._is_strings:
            add(name, (self._values.rows, *self._values.inner), self._values, note)
        elif self._suits_fixed_width():
            add(name, (self._sizes.rows, *self._sizes.inner), self._fixed_width(), note)
        else:
            add(name, (self._values.rows,), self._values, note)
            add(name + BYTE_SPLITS, (self._sizes.rows + 1,), _splits(self._sizes))
        endings = [STEP_SPLITS, ROW_SPLITS] if isinstance(self._field, Sequence) else [ROW_SPLITS]
        for ending, lengths in zip(endings, self._lengths[: self._depth], strict=False):
            add(name + ending, (lengths.rows + 1,), _splits(lengths))
        if self._has_gaps:
            add(name + PRESENT, (self._present.rows,), self._present)

    def _suits_fixed_width(self) -> bool:
        """NumPy's strings drop zeros at their end, and are all as wide as the longest."""
        if self._sizes.inner:  # only text has a shape here
            if self._ends_in_zero:
                raise feature_error(self._name, "ends in a zero; make it VarLen in schema=")
            return True
        is_text = step_of(self._field).kind == "str"  # type: ignore[union-attr]
        room = self._longest * self._sizes.rows
        is_compact = self._longest <= 64 or room <= max(_MOST_PADDING * self._values.rows, 1 << 20)
        return is_text and is_compact and not self._ends_in_zero

    def _fixed_width(self) -> Iterator[NDArray[Any]]:
        width = max(self._longest, 1)
        step = max(1, _PIECE_BYTES // width)
        yield np.empty(0, f"U{width}")
        for piece, sizes in zip(self._values, self._sizes, strict=True):
            data, bounds = piece.tobytes(), [0, *sizes.cumsum().tolist()]
            for at in range(0, sizes.size, step):
                pairs = itertools.pairwise(bounds[at : at + step + 1])
                yield np.array([data[a:b].decode() for a, b in pairs], f"U{width}")


def _filled(column: Nullable) -> Any:
    """A row for every record, with zeros or nothing where the feature is missing."""
    values = column.values
    if isinstance(values, Ragged):
        return Ragged._trusted(values.values, values.row_splits[column.ranks])
    blank = b"" if values.dtype == object else 0
    filled = np.full((len(column), *values.shape[1:]), blank, values.dtype)
    filled[column.present] = values
    return filled


def _splits(lengths: _Spooled) -> Iterator[NDArray[Any]]:
    end = 0
    yield np.zeros(1, np.int64)
    for piece in lengths:
        yield end + piece.cumsum()
        end += int(piece.sum())


def _add_array(
    archive: zipfile.ZipFile, name: str, shape: Shape, pieces: _Pieces, note: bytes = b""
) -> None:
    info = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date, so the bytes never vary
    info.comment, info.compress_type = note, archive.compression
    info._compresslevel = archive.compresslevel  # type: ignore[attr-defined]
    with archive.open(info, "w", force_zip64=True) as member:
        for number, piece in enumerate(pieces):
            if not number:
                kind = npy.dtype_to_descr(piece.dtype)
                header = {"descr": kind, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(member, header)
            member.write(raw_bytes(piece).data)


def _storable(field: Field) -> Field:
    """A tensor that no one plain array can hold stays serialized, and bytes go one by one."""
    step = step_of(field)
    if isinstance(step, Tensor | Raw):
        if step.shape is not None and step.dtype not in (None, "bytes", "bfloat16"):
            return field
        step = Fixed("bytes")
    elif step.kind == "bytes" and step.shape:
        step = VarLen("bytes")
    return Sequence(step, key=field.key) if isinstance(field, Sequence) else step


def write(output: Output, chunks: Iterable[Records], export: Export) -> None:
    """Spools the columns to a local file with no name, and then joins each one's pieces."""
    export = dataclasses.replace(export, schema={n: _storable(f) for n, f in export.schema.items()})
    for name in export.schema:
        stem, _, ending = name.rpartition(":")
        is_companion = f":{ending}" in (PRESENT, STEP_SPLITS, ROW_SPLITS, BYTE_SPLITS)
        if "\0" in name or (is_companion and stem in export.schema):
            raise feature_error(name, "cannot have that name in an .npz; rename it first")
    folder = os.path.dirname(output.path) if output.target.storage.has_os_paths else None
    method = zipfile.ZIP_STORED if export.compression in (None, "none") else zipfile.ZIP_DEFLATED
    with tempfile.TemporaryFile(dir=folder) as spool:
        features = {n: _SpooledFeature(n, field, spool) for n, field in export.schema.items()}
        nothing = export.decode(Records(Spans.from_objects([])))  # gives the dtypes
        with closed_after(ordered_map(export.decode, chunks)) as batches:
            for batch in itertools.chain([nothing], batches):
                for name, feature in features.items():
                    feature.add(batch[name])
        with (
            output.open() as sink,
            zipfile.ZipFile(Writable(sink), "w", method, compresslevel=export.level) as archive,
        ):
            for feature in features.values():
                feature.store(archive)
