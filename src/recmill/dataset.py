"""Datasets, which are immutable sequences of rows, and the functions that make one."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from recmill import settings
from recmill.aliases import Batch, BytesLike, PathLike, Paths, Row, StorageOptions
from recmill.codec.batch import rows_of
from recmill.codec.columns import as_array, as_complete_columns
from recmill.codec.schema import Schema, SchemaLike, as_names, as_text_name, pick_columns
from recmill.codec.text_comparison import ComparisonWatch
from recmill.errors import ArgumentError
from recmill.loader.loader import Loader
from recmill.loader.plan import BatchPlan
from recmill.loader.schedule import Schedule
from recmill.misnomers import no_attribute, refuses_buffer_size
from recmill.sources.arrays import ArraySource
from recmill.sources.fixed_length import (
    FixedLengthBuffer,
    FixedLengthFiles,
    Framing,
    as_buffer,
    as_layout,
)
from recmill.sources.grouping import group_rows
from recmill.sources.opening import open_source
from recmill.sources.outline import outline
from recmill.sources.schemas import as_schema
from recmill.sources.source import Source, read_runs
from recmill.sources.tfrecords import Infer, infers_from_all
from recmill.sources.views.concat import Concat
from recmill.sources.views.interleave import Interleave
from recmill.sources.views.mapped import Mapped
from recmill.sources.views.pack import Pack
from recmill.sources.views.selection import Selection, as_picks
from recmill.sources.views.shuffle import Shuffle
from recmill.sources.views.steps import Steps
from recmill.sources.views.unified import unify
from recmill.sources.views.window_shuffle import WindowShuffle
from recmill.sources.views.zip import Zip
from recmill.tfrecord.catalog import OnError, open_catalog
from recmill.tfrecord.compressors import parse_compression
from recmill.tfrecord.find import find_files
from recmill.tfrecord.scan import Damage


class Dataset:
    """An immutable, picklable sequence of rows. Made by `open`, `from_arrays` and their kin.

    `ds[i]` and iterating give rows as dicts. A slice, a list of indices or a mask gives a Dataset.
    These use the order of epoch 0. Only a loader, from `batch`, moves on to other epochs.

    Example:
        >>> ds = rm.from_arrays({"x": [10, 11, 12]})
        >>> len(ds), ds[0]
        (3, {'x': np.int64(10)})
        >>> [int(row["x"]) for row in ds[[2, 0]]]
        [12, 10]
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def schema(self) -> Schema:
        """The fields of the rows; for data in memory, how `write` would store them.

        Example:
            >>> rm.from_arrays({"x": [1, 2], "ids": [[1], [2, 3]]}).schema
            {'x': Fixed('int64'), 'ids': VarLen('int64')}
        """
        return dict(self._source.schema())

    @property
    def skipped(self) -> list[Damage]:
        """Each damaged stretch that `on_error="skip"` passes over. Reads the files if need be.

        Each has a `path`, `record`, `offset`, `size` and `cause`.

        Example:
            >>> import os, warnings
            >>> _ = rm.write("cut.tfrecord", {"x": [1, 2]})
            >>> os.truncate("cut.tfrecord", 50)
            >>> with warnings.catch_warnings(action="ignore"):
            ...     (lost,) = rm.open("cut.tfrecord", on_error="skip").skipped
            >>> lost.record, lost.offset, lost.size
            (1, 30, 20)
        """
        return self._source.damage()

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Row]:
        for rows in read_runs(self._source):
            try:
                batch = rows.decode()
            except Exception:  # the rows before the bad one are still due
                for row in range(len(rows)):
                    yield from rows_of(rows.slice(row, row + 1).decode(), 1)
                raise
            yield from rows_of(batch, len(rows))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Row: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | NDArray[Any]) -> Dataset: ...
    def __getitem__(self, key: SupportsIndex | slice | ArrayLike) -> Row | Dataset:
        """One row as a dict, or the dataset of the rows that a slice, indices or a mask pick."""
        if (
            isinstance(key, SupportsIndex)
            and not isinstance(key, bool)
            and not getattr(key, "ndim", 0)
        ):
            picks = as_picks([operator.index(key)], len(self))
            return next(rows_of(self._source.fetch(np.asarray(picks), 0).decode(), 1))
        return Dataset(Selection(self._source, as_picks(key, len(self))))

    @refuses_buffer_size
    def shuffle(
        self, seed: int = 0, window: int | None = None, *, block_bytes: int = 16 << 20
    ) -> Dataset:
        """A true shuffle of all rows, different in each epoch.

        Indexing, slicing, filtering or zipping the result freezes the order of epoch 0.

        Args:
            seed: The same seed gives the same orders, on every rank and in every release.
            window: For data that is remote, or exceeds memory or the cache. Blocks are read in a
                shuffled order, and the rows of this many blocks are shuffled together in memory.
            block_bytes: The size of a block, with `window`. A compressed file is one block.

        Returns:
            A Dataset of the same rows.

        Raises:
            ArgumentError: `window` or `block_bytes` is below 1.

        Example:
            >>> loader = rm.from_arrays({"x": np.arange(5)}).shuffle(seed=0).batch(5)
            >>> [batch["x"].tolist() for batch in loader.repeat(2)]
            [[0, 3, 1, 2, 4], [0, 2, 3, 1, 4]]
        """
        if window is None:
            return Dataset(Shuffle(self._source, settings.seed(seed)))
        sizes = (
            settings.at_least(1, "window", window),
            settings.at_least(1, "block_bytes", block_bytes),
        )
        return Dataset(WindowShuffle(self._source, settings.seed(seed), *sizes))

    def filter(
        self, fn: Callable[[Batch], ArrayLike], columns: Sequence[str] | None = None
    ) -> Dataset:
        """The rows for which `fn(batch)` is true. It reads the data once, now.

        Args:
            fn: Gets a batch, a dict of columns, and returns a boolean for each row.
            columns: The features that `fn` gets; only they are decoded. None is all.

        Returns:
            A Dataset of those rows, with all their features.

        Raises:
            ArgumentError: `fn` does not return one boolean for each row.
            SchemaError: `columns` names a feature that the data lacks.

        Example:
            >>> ds = rm.from_arrays({"x": np.arange(5)})
            >>> [int(row["x"]) for row in ds.filter(lambda batch: batch["x"] > 2)]
            [3, 4]
        """
        source = self._source
        names = None if columns is None else as_names("columns", columns)
        if names is not None:
            source = source.with_columns(names)
            if len(source):
                pick_columns(source.column_types(), names)
        masks, fn = [np.zeros(0, bool)], ComparisonWatch(fn)
        with contextlib.closing(read_runs(source)) as runs:
            for rows in runs:
                batch = rows.decode()
                masks.append(
                    as_mask(fn(batch if names is None else {n: batch[n] for n in names}), len(rows))
                )
        return Dataset(Selection(self._source, np.concatenate(masks).nonzero()[0]))

    def map(
        self,
        fn: Callable[[Batch], Mapping[str, Any]],
        *,
        columns: Sequence[str] | None = None,
        per_row: bool = False,
        schema: SchemaLike | None = None,
    ) -> Dataset:
        """The rows that `fn` makes of these. It runs whenever rows are read, on several threads.

        `fn` must treat each row on its own, and always give it the same result. For anything
        random, use `Loader.random_map`. A saved state does not notice another `fn`.

        Args:
            fn: Gets a dict of columns, with any number of rows, and returns all the new columns.
            columns: The features that `fn` gets; only they are decoded. None is all.
            per_row: Whether `fn` gets and returns one row at a time.
            schema: The fields of all that `fn` returns, to which it is converted. With None, every
                row must have the dtypes and shapes that the first stored rows got, 64 at most.

        Returns:
            A Dataset of as many rows.

        Raises:
            SchemaError: `columns` names no feature, or a result has other features or forms.
            ArgumentError: `fn` does not return a dict.

        Example:
            >>> ds = rm.from_arrays({"cm": [150, 180]})
            >>> ds.map(lambda batch: {"m": batch["cm"] / 100})[1]
            {'m': np.float64(1.8)}
        """
        if not callable(fn):
            raise TypeError(f"expected a function, not {fn!r}")
        names = None if columns is None else as_names("columns", columns)
        fields = None if schema is None else as_schema(schema)
        return Dataset(Mapped(self._source, fn, names, settings.flag("per_row", per_row), fields))

    def steps(
        self, prefix: str | None = "steps", windows: Mapping[str, Sequence[int]] | None = None
    ) -> Dataset:
        """A row for each step of each episode. Shuffle the result with a `window`.

        The episodes' lengths come from a manifest, or from one pass that is cached. A shuffle
        before this is frozen, and a `map` before it must keep each episode's length.

        Args:
            prefix: The columns under it have a value for each step, and lose the prefix. The
                others are repeated. None takes the feature lists of a SequenceExample.
            windows: For a column, by its new name, the offsets of the steps that each row gets, as
                a new first axis. They are clamped to the episode, and `name:valid` is false there.

        Returns:
            A Dataset. Its columns `_episode` and `_step` say where each row is from.

        Raises:
            SchemaError: No column has steps, two would share a name, a window names no such column,
                or an episode's columns differ in length.
            ArgumentError: A window is not a list of whole numbers.

        Example:
            >>> episodes = rm.from_arrays({"steps/x": [[1, 2, 3], [4]], "task": [7, 8]})
            >>> row = episodes.steps(windows={"x": [0, 1]})[2]
            >>> row["x"], row["x:valid"], row["task"], row["_step"]
            (array([3, 3]), array([ True, False]), np.int64(7), np.int64(2))
        """
        prefix = as_text_name(prefix)
        if not isinstance(prefix, str | None) or not isinstance(windows, Mapping | None):
            raise TypeError("steps takes a prefix, which is text or None, and a dict of windows")
        return Dataset(Steps(self._source, prefix and prefix.rstrip("/"), windows or {}))

    def pack(
        self,
        length: int,
        columns: Sequence[str] | None = None,
        split: bool = True,
        *,
        lookahead: int = 1024,
    ) -> Dataset:
        """Rows of exactly `length` values, packed from lists and padded with 0. No value is lost.

        The lists' lengths come from a manifest or one cached pass; after a `map`, from a pass each
        time. A shuffle before this is frozen, so shuffle the result.

        Args:
            length: The values in a packed row.
            columns: The lists to pack, whose lengths must agree in each row. Other columns are
                dropped. None is all Ragged columns.
            split: True joins the lists in order and cuts them. False keeps each whole, in the
                first packed row that has room for it.
            lookahead: With `split=False`, how many consecutive lists share their packed rows.

        Returns:
            A Dataset. For each value, `_segment` numbers its list in the row, from 1, with 0 for
            padding, and `_position` counts from 0 in each segment. Both are int32.

        Raises:
            SchemaError: A column is no list of numbers, a row's lists differ in length, or with
                `split=False` one is too long.
            ArgumentError: `length` or `lookahead` is below 1, or `length` is 2**31 or more.

        Example:
            >>> packed = rm.from_arrays({"ids": [[1, 2, 3], [4, 5, 6, 7]]}).pack(4)
            >>> [(row["ids"].tolist(), row["_segment"].tolist()) for row in packed]
            [([1, 2, 3, 4], [1, 1, 1, 2]), ([5, 6, 7, 0], [1, 1, 1, 0])]
        """
        names = None if columns is None else as_names("columns", columns)
        group = settings.at_least(1, "lookahead", lookahead)
        length, split = settings.at_least(1, "length", length), settings.flag("split", split)
        if length >= 2**31:
            raise ArgumentError(
                f"length must be under 2**31, as `_position` is int32, not {length}"
            )
        return Dataset(Pack(self._source, length, names, None if split else group))

    def group_by(self, column: str, *, max_groups: int = 100_000) -> dict[Any, Dataset]:
        """The rows that have each value of a column. It reads that column once, now.

        Args:
            column: The name of a scalar feature.
            max_groups: The most distinct values to accept.

        Returns:
            A dict of the values, sorted, each with a Dataset of its rows in their order.

        Raises:
            SchemaError: The column is not a scalar, or is absent or NaN in a row.
            ArgumentError: It has more than `max_groups` distinct values.

        Example:
            >>> classes = rm.from_arrays({"label": [1, 0, 1]}).group_by("label")
            >>> {label: len(rows) for label, rows in classes.items()}
            {0: 1, 1: 2}
        """
        most = settings.at_least(1, "max_groups", max_groups)
        groups = group_rows(self._source, as_text_name(column), most)
        return {value: Dataset(rows) for value, rows in groups.items()}

    def zip(self, other: Dataset) -> Dataset:
        """The columns of both datasets, joined by position.

        Args:
            other: A Dataset of the same length, with other features.

        Returns:
            A Dataset with the features of both.

        Raises:
            ArgumentError: The lengths differ, or either has skipped damaged records.
            SchemaError: A feature is in both.

        Example:
            >>> rm.from_arrays({"x": [1, 2]}).zip(rm.from_arrays({"y": [3, 4]}))[0]
            {'x': np.int64(1), 'y': np.int64(3)}
        """
        return Dataset(Zip(self._source, source_of(other)))

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Loader:
        """Groups the rows into batches, which threads read and decode ahead.

        Args:
            batch_size: The rows in a batch, over all ranks.
            drop_remainder: Whether to leave out a short last batch.

        Returns:
            A Loader. Each batch is a dict of NumPy arrays and Ragged columns.

        Raises:
            ArgumentError: `batch_size` is below 1.

        Example:
            >>> list(rm.from_arrays({"x": np.arange(3)}).batch(2))
            [{'x': array([0, 1])}, {'x': array([2])}]
        """
        size = settings.at_least(1, "batch_size", batch_size)
        keeps = not settings.flag("drop_remainder", drop_remainder)
        return Loader(BatchPlan([self._source], Schedule([size]), keep_remainder=keeps))

    def __repr__(self) -> str:
        return f"<Dataset of {outline(self._source)}>"

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, "Dataset", name)


def source_of(dataset: object) -> Source:
    """The inside of an argument that must be a Dataset."""
    if not isinstance(dataset, Dataset):
        hint = "; pass the dataset before .batch()" if isinstance(dataset, Loader) else ""
        raise TypeError(
            "expected a Dataset (from rm.open or rm.from_arrays), not "
            f"{type(dataset).__name__}{hint}"
        )
    return dataset._source


def as_mask(answer: object, length: int) -> NDArray[np.bool_]:
    """Checks what a predicate returned for a batch."""
    mask = as_array(answer)
    if mask.dtype != bool or mask.shape not in ((length,), (length, 1)):
        raise ArgumentError(
            f"the function gets a batch of {length} rows and must return one boolean for each, "
            f"not {mask.dtype} of shape {mask.shape}"
        )
    return mask.reshape(length)


def open(
    paths: Paths,
    schema: SchemaLike | None = None,
    columns: Sequence[str] | None = None,
    on_error: OnError = "raise",
    *,
    infer: Infer = "sample",
    storage_options: StorageOptions = None,
    max_record_bytes: int | None = None,
    max_features: int | None = None,
    manifest: PathLike | bool | None = None,
    overrides: SchemaLike | None = None,
    partitions: bool = False,
    raw: bool = False,
) -> Dataset:
    """Opens TFRecord files of Examples, SequenceExamples or any other message as one dataset.

    Compression is detected from each file's content, and both CRCs of each record are checked.
    Records are read when they are needed, so an error about one comes then.

    Args:
        paths: One of these, or a list of them:
            "a.tfrecord" or a Path, for that file;
            "data", for the files in that folder, but not in its sub-folders;
            "data/train-*" or "data/**/*.gz", for the files that match, or else those in the
            folders that do;
            "train@8", for exactly the eight shards from train-00000-of-00008 on;
            "s3://bucket/data", for any of these at an fsspec URL.
        schema: The features to read, as in `{"label": rm.Fixed("int64")}`, or the path of a file
            saved from `recmill schema --json`. A field is a Fixed, VarLen, Tensor, Raw, Sequence or
            TensorFlow feature spec. None infers the schema, and text then comes as bytes.
        columns: The names of the features to decode. None is all.
        on_error: "raise", or "skip" to pass over damaged stretches of a file with a warning.
            `Dataset.skipped` lists them.
        infer: "sample" infers from the first records of up to 32 files, and "all" from every one.
        storage_options: The arguments of a URL's fsspec file system, such as credentials.
        max_record_bytes: The largest record to accept. None is RECMILL_MAX_RECORD_BYTES, or 2 GiB.
        max_features: The most distinct features to infer. None is RECMILL_MAX_FEATURES, or 100,000.
        manifest: What `rm.manifest` wrote, which spares a pass over the files. None uses the one in
            the data's folder, if it is there and sound, unless `on_error` is "skip". True requires
            that one, a path names another, and False uses none.
        overrides: Fields for some features, in the forms of `schema`. The rest are inferred, or
            come from `schema`.
        partitions: Whether to walk folders such as dt=2026-01-01, as Spark and Hive write them.
            Each name becomes a "str" column, unless `schema` or `overrides` gives it a field.
        raw: Whether to leave the records undecoded, in one bytes column, "record".

    Returns:
        A Dataset. Index or iterate it for rows as dicts. `batch` is the fast way: it gives dicts
        of columns. `shuffle` before `batch` gives a new order in each epoch.

    Raises:
        FileNotFoundError: A path matches no file.
        CorruptRecordError: A file is damaged, is not a TFRecord, or has changed since this call.
        SchemaError: A record does not fit the schema, or contradicts the inferred one.
        ArgumentError: `raw` comes with a schema, or files lie in partitions of different names.

    Example:
        >>> _ = rm.write("data/train.tfrecord", {"id": [0, 1, 2], "name": list("abc")}, shards=2)
        >>> ds = rm.open("data")
        >>> ds.schema
        {'id': Fixed('int64'), 'name': Fixed('bytes')}
        >>> len(ds), ds[2]
        (3, {'id': np.int64(2), 'name': b'c'})
        >>> for batch in rm.open("data/train@2", {"name": rm.Fixed("str")}).batch(2):
        ...     print(batch["name"])
        ['a' 'b']
        ['c']
    """
    infer_all = infers_from_all(infer)
    raw, partitions = settings.flag("raw", raw), settings.flag("partitions", partitions)
    catalog = open_catalog(paths, on_error, storage_options, max_record_bytes, manifest, partitions)
    inference = infer_all, settings.max_features(max_features)
    return Dataset(open_source(catalog, schema, columns, overrides, inference, raw, partitions))


def from_arrays(columns: Mapping[Any, Any]) -> Dataset:
    """Columns in memory as a dataset.

    Bytes keys become text and scalars are repeated, so an unpickled CIFAR batch works as it is.

    Args:
        columns: A dict of columns of one length. Arrays and memory maps are not copied. Lists
            become arrays, or a Ragged if their rows differ in length.

    Returns:
        A Dataset.

    Raises:
        SchemaError: The columns differ in length.

    Example:
        >>> rm.from_arrays({b"labels": [3, 1], b"batch_label": b"test"})[1]
        {'labels': np.int64(1), 'batch_label': b'test'}
    """
    if not isinstance(columns, Mapping):
        raise TypeError(f"from_arrays takes a dict of columns, not a {type(columns).__name__}")
    return Dataset(ArraySource(as_complete_columns(columns)))


def from_fixed_length(
    paths_or_buffer: Paths | BytesLike | ArrayLike,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    layout: DTypeLike | None = None,
    *,
    compression: str | None = "auto",
    drop_remainder: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Records of one size, in files or a buffer, as a dataset.

    Record i starts at `header_bytes + i * hop_bytes` in each file.

    Args:
        paths_or_buffer: Paths, as in `open`; or a buffer, an array or a tensor. `bytes` and a
            `tf.string` tensor are data, not paths.
        record_bytes: The size of a record.
        header_bytes: The bytes to skip at the start of each file.
        footer_bytes: The bytes to skip at its end.
        hop_bytes: From the start of one record to the next. 0 is `record_bytes`.
        layout: A structured dtype, whose fields become the columns. Without one, the column is
            "record", of uint8.
        compression: That of the files: "none", "gzip" or "zlib". "auto" detects it.
        drop_remainder: Whether to ignore bytes left over before the footer.
        storage_options: The arguments of a URL's fsspec file system, such as credentials.

    Returns:
        A Dataset.

    Raises:
        ArgumentError: `layout` does not fit `record_bytes`, or a buffer is given a compression.
        CorruptRecordError: Bytes are left over, and `drop_remainder` is false.
        FileNotFoundError: A path matches no file.

    Example:
        >>> layout = np.dtype([("label", "u1"), ("pixels", "u1", (2,))])
        >>> rm.from_fixed_length(bytes(range(6)), 3, layout=layout)[1]
        {'label': np.uint8(3), 'pixels': array([4, 5], dtype=uint8)}
    """
    framing = Framing(
        settings.at_least(1, "record_bytes", record_bytes),
        settings.at_least(0, "header_bytes", header_bytes),
        settings.at_least(0, "footer_bytes", footer_bytes),
        settings.at_least(0, "hop_bytes", hop_bytes) or int(record_bytes),
        settings.flag("drop_remainder", drop_remainder),
    )
    dtype, given = as_layout(layout, framing.record_bytes), parse_compression(compression)
    data = as_buffer(paths_or_buffer, framing.record_bytes)
    if data is None:
        files = find_files(cast(Paths, paths_or_buffer), storage_options)
        return Dataset(FixedLengthFiles(files, given, framing, dtype))
    if given not in (None, "none"):
        raise ArgumentError("compression applies to files; decompress a buffer first")
    return Dataset(FixedLengthBuffer(data, framing, dtype))


def _unify_datasets(datasets: Iterable[Dataset]) -> tuple[Source, ...]:
    if isinstance(datasets, Dataset):
        raise TypeError("expected a list of datasets, not one dataset")
    return unify(dict(enumerate(map(source_of, datasets))))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Datasets with the same features, one after another.

    Args:
        datasets: The datasets. Columns widen where nothing is lost, as from uint8 to int64.

    Returns:
        A Dataset.

    Raises:
        SchemaError: Their features differ in any other way.

    Example:
        >>> a, b = rm.from_arrays({"x": [1, 2]}), rm.from_arrays({"x": [3]})
        >>> [int(row["x"]) for row in rm.concat([a, b])]
        [1, 2, 3]
    """
    return Dataset(Concat(_unify_datasets(datasets)))


def interleave(
    datasets: Iterable[Dataset],
    block_length: int | Sequence[int] = 1,
    cycle_length: int | None = None,
) -> Dataset:
    """Datasets taking turns, in the order of tf.data's `interleave`.

    Args:
        datasets: Datasets with the same features, as in `concat`.
        block_length: The rows in a turn: one number, or one for each dataset.
        cycle_length: How many datasets are open at a time. None is all.

    Returns:
        A Dataset of all their rows.

    Raises:
        ArgumentError: There is not one block length for each dataset.
        SchemaError: Their features differ.

    Example:
        >>> a, b = rm.from_arrays({"x": [1, 2, 3, 4]}), rm.from_arrays({"x": [10, 20]})
        >>> [int(row["x"]) for row in rm.interleave([a, b], block_length=[2, 1])]
        [1, 2, 10, 3, 4, 20]
    """
    sources = _unify_datasets(datasets)
    blocks = (
        list(block_length) if isinstance(block_length, Iterable) else [block_length] * len(sources)
    )
    if len(blocks) != len(sources):
        raise ArgumentError(f"there are {len(blocks)} block lengths for {len(sources)} datasets")
    blocks = [settings.at_least(1, "block_length", block) for block in blocks]
    cycle = (
        len(sources) if cycle_length is None else settings.at_least(1, "cycle_length", cycle_length)
    )
    return Dataset(Interleave(sources, blocks, cycle))
