"""Ray Data, with the native codec."""

from __future__ import annotations

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from recmill import settings
from recmill._native import Spans
from recmill.aliases import PathLike, Paths, StorageOptions
from recmill.chunks import gather
from recmill.codec.encode import ColumnEncoder
from recmill.codec.kinds import Kinds, warn_of_mixed_kinds
from recmill.codec.schema import Schema, SchemaLike
from recmill.engines import cluster
from recmill.jobs.encoding import encode_range
from recmill.jobs.even_shards import stream_files, write_evenly
from recmill.jobs.options import WriteOptions, takes_options
from recmill.jobs.runner import Job
from recmill.sources.schemas import as_schema
from recmill.sources.tfrecords import TFRecordSource, infers_from_all
from recmill.storage.locate import locate
from recmill.storage.outputs import Output
from recmill.storage.protocol import File
from recmill.storage.transaction import Result
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.compressors import detect_compression
from recmill.tfrecord.find import find_files
from recmill.tfrecord.index import index_of
from recmill.tfrecord.records import write_records
from recmill.tfrecord.scan import scan
from recmill.threads import closed_after, ordered_map

_TASK_BYTES = 128 << 20
_LEAST_TASK_BYTES = 16 << 20
_BLOCK_BYTES = 32 << 20


class _Stretch(NamedTuple):
    """The bytes of a file that start with record `first`."""

    file: File
    first: int = 0
    start: int = 0
    stop: int | None = None

    @property
    def size(self) -> int:
        return (self.file.size if self.stop is None else self.stop) - self.start


class _Part(NamedTuple):
    """What one task wrote, and the kinds in each of its batches."""

    file: File
    records: int
    kinds: list[Kinds]


def read_ray(
    paths: Paths,
    schema: SchemaLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    infer: Literal["sample", "all"] = "sample",
    storage_options: StorageOptions = None,
) -> Any:
    """Reads TFRecord files into Ray Data. It needs `recmill[ray]`.

    The schema is settled here, so every block has the same one.

    Args:
        paths: As in `open`. Every node must see them: use URLs, or a folder that all mount.
        schema: The features to read, as in `open`. None infers them.
        columns: The names of the features to decode. None is all.
        infer: "sample" infers from the first records, and "all" from every record.
        storage_options: The arguments of a URL's fsspec file system, such as credentials.

    Returns:
        A `ray.data.Dataset`, with the column types of `to_arrow`.

    Raises:
        FileNotFoundError: A path matches no file.
        RecmillError: A node cannot see a file, or the records sampled are damaged.

    Example:
        >>> from recmill import interop
        >>> _ = rm.write("a.tfrecord", {"x": [1, 2]})
        >>> interop.read_ray("a.tfrecord").take_all()
        [{'x': 1}, {'x': 2}]
    """
    data = _import_ray_data("read_ray")
    from recmill.codec.arrow import ArrowDecoder

    infer_all = infers_from_all(infer)
    files = find_files(paths, storage_options)
    settled = TFRecordSource(Catalog(files), schema, columns, infer_all).decoder()
    decoder = ArrowDecoder(settled.schema, *settled.options)
    cluster.SharedPaths.among(files).check_everywhere()
    total = sum(file.size for file in files)
    share = min(max(total // cluster.cpus(), _LEAST_TASK_BYTES), _TASK_BYTES)
    tasks = [
        data.ReadTask(
            lambda group=group: _blocks(group, decoder),
            data.block.BlockMetadata(
                num_rows=None,
                size_bytes=sum(stretch.size for stretch in group),
                input_files=[stretch.file.path for stretch in group],
                exec_stats=None,
            ),
            schema=decoder.arrow_schema,
        )
        for group in _grouped(_stretches(files, share), share)
    ]

    class TFRecordDatasource(data.Datasource):  # type: ignore[misc, name-defined]
        def estimate_inmemory_data_size(self) -> int:
            return total

        def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
            return tasks

    return data.read_datasource(TFRecordDatasource(), override_num_blocks=len(tasks))


def _import_ray_data(purpose: str) -> Any:
    for module in ("ray", "pyarrow", "pandas"):
        settings.require(module, purpose, "ray")
    return settings.require("ray.data", purpose, "ray")


def _stretches(files: Sequence[File], share: int) -> Iterator[_Stretch]:
    """Cutting a file takes an index, which is worth a pass only if cores would otherwise idle."""
    are_few = len(files) < cluster.cpus()
    for file in files:
        is_large = are_few and not file.storage.has_latency and file.size >= 2 * share
        if not is_large or detect_compression(file.head) != "none":
            yield _Stretch(file)
            continue
        offsets = index_of(file).offsets
        bounds = np.linspace(0, file.size, file.size // share + 1)
        for first, last in itertools.pairwise(np.unique(offsets.searchsorted(bounds)).tolist()):
            yield _Stretch(file, first, int(offsets[first]), int(offsets[last]))


def _grouped(stretches: Iterable[_Stretch], share: int) -> list[list[_Stretch]]:
    groups: list[list[_Stretch]] = []
    size = 0
    for stretch in stretches:
        if not groups or size + stretch.size > share:
            groups.append([])
            size = 0
        groups[-1].append(stretch)
        size += stretch.size
    return groups


def _blocks(stretches: Sequence[_Stretch], decoder: Any) -> Iterator[Any]:
    import pyarrow

    cluster.SharedPaths.among(stretch.file for stretch in stretches).check()
    chunks = (
        chunk
        for file, first, start, stop in stretches
        for chunk in scan(file, first=first, start=start, stop=stop)
    )
    batches = ordered_map(decoder.decode, chunks, threads=1)
    with closed_after(
        gather(batches, pyarrow.RecordBatch.get_total_buffer_size, _BLOCK_BYTES)
    ) as runs:
        for run in itertools.chain([next(runs, [])], runs):  # at least one block, for the schema
            yield pyarrow.Table.from_batches(run, decoder.arrow_schema).combine_chunks()


@takes_options
def write_ray(
    ray_dataset: Any,
    output: PathLike,
    *,
    schema: SchemaLike | None = None,
    shards: int | None = None,
    **options: Unpack[WriteOptions],
) -> Result:
    """Runs a Ray Data dataset and writes its rows as one file or even shards, as `write` does.

    It needs room beside the output for an uncompressed copy.

    Args:
        ray_dataset: A `ray.data.Dataset`.
        output: A path that every node sees, or a URL. In a folder, the file is named data.tfrecord.
        schema: Fixes the fields that it names. Ray types each block by itself, so name a column
            that may be an int in one block and a float in another.
        shards: How many even files to write, in order. "train@8.tfrecord" also means 8.
        **options: The options that jobs share; see Options.

    Returns:
        A Result, with the `paths` written and the number of `records`.

    Raises:
        FileExistsError: The output exists, and `overwrite` is false.
        RecmillError: A node cannot see the output's folder.

    Example:
        >>> import ray.data
        >>> from recmill import interop
        >>> interop.write_ray(ray.data.range(4), "a.tfrecord")
        Result(paths=['a.tfrecord'], records=4)
    """
    data = _import_ray_data("write_ray")
    if not isinstance(ray_dataset, data.Dataset):
        raise TypeError(f"expected a ray.data.Dataset, not {type(ray_dataset).__name__}")
    job = Job("write_ray", {**options, "engine": "ray"}, output=output, details=(shards,))
    fields = as_schema(schema)

    def fill() -> int:
        scratch = job.transaction.scratch("block")
        with cluster.marking([(scratch.target.storage, scratch.path)]) as marks:
            shared = cluster.SharedPaths([], marks)
            shared.check_everywhere()

            class TFRecordDatasink(data.Datasink):  # type: ignore[misc, name-defined]
                def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, _Part]:
                    shared.check()
                    tables = (data.block.BlockAccessor.for_block(b).to_arrow() for b in blocks)
                    return ctx.task_idx, _write_part(tables, fields, scratch.for_attempt())

                def on_write_complete(self, write_result: Any) -> None:
                    self.parts = write_result.write_returns

            ray_dataset.write_datasink(sink := TFRecordDatasink())
        # Only now are the counts known, which even shards need.
        parts = [part for _, part in sorted(sink.parts, key=lambda pair: pair[0])]
        warn_of_mixed_kinds((kinds for part in parts for kinds in part.kinds), "blocks")
        files, counts = [part.file for part in parts], [part.records for part in parts]
        return write_evenly(job, stream_files(job.engine, files, counts))

    path = _file_in(output, job.options.storage_options)
    job.inputs = []
    return job.run(lambda: job.targets(path, shards), fill)


def _file_in(output: PathLike, options: StorageOptions) -> PathLike:
    storage, path = locate(output, options)
    if path.endswith("/") or ((found := storage.stat(path)) and found.is_folder):
        return posixpath.join(os.fsdecode(output), "data.tfrecord")
    return output


def _write_part(tables: Iterable[Any], schema: Schema | None, part: Output) -> _Part:
    kinds: list[Kinds] = []
    count = write_records(part, _encoded(tables, schema, kinds))
    return _Part(part.written(), count, kinds)


def _encoded(tables: Iterable[Any], schema: Schema | None, kinds: list[Kinds]) -> Iterator[Spans]:
    from recmill.codec.arrow import from_record_batch

    for table in tables:
        for batch in filter(len, table.to_batches()):
            columns, fields = from_record_batch(batch)
            encoder = ColumnEncoder(columns, fields | (schema or {}))
            if (found := encoder.kinds()) not in kinds:
                kinds.append(found)
            yield from encode_range(encoder, 0, len(batch))
