"""Describing every feature of some files, in one pass and bounded memory."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from recmill import _native, settings
from recmill.aliases import Advance, Paths, Stream
from recmill.codec.faults import explain_fault
from recmill.codec.schema import as_names, displaced_lists
from recmill.errors import Place, SchemaError, near_names
from recmill.jobs.options import ReadOptions, takes_options
from recmill.jobs.runner import Job
from recmill.jobs.tfds_folder import warn_of_metadata
from recmill.storage.protocol import File
from recmill.summaries.any_record import features_of
from recmill.summaries.stats.columns import ColumnFinder, Identity
from recmill.summaries.stats.picks import Pick, RecordPicker
from recmill.summaries.stats.ranks import Distribution
from recmill.summaries.stats.results import FileStats, Stats
from recmill.summaries.stats.tally import Tally, summary_of
from recmill.summaries.tfds.stats import LeafFinder, MisfitRecordError, with_metadata
from recmill.summaries.tfds.view import Subject, find_subject
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.compressors import detect_compression, inflated_size
from recmill.tfrecord.records import FRAME_BYTES, Records, framed_bytes
from recmill.tfrecord.scan import scan
from recmill.threads import closed_after, ordered_map

_RUN_BYTES = 6 << 20  # enough rows to outweigh NumPy's cost for each call
_MOST_THREADS = 3  # each holds a decoded run, and more would only wait for the interpreter


class Profile(NamedTuple):
    """Stats, and what a report needs besides. `classes` has a record for each value, by feature."""

    stats: Stats
    distributions: dict[str, Distribution]
    picks: list[Pick]
    classes: dict[str, list[Pick]]


@takes_options
def stats(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    top: int = 10,
    split: str | None = None,
    **options: Unpack[ReadOptions],
) -> Stats:
    """Reads every record once, and describes each feature.

    It needs no schema: a feature may appear late or change kind, and records that are not Examples
    are counted. Counts, ranges and histograms are exact.

    Args:
        paths: A file, folder, glob, shard set or URL, or a list of them, as in `open`.
        columns: The features to describe. None is all.
        top: How many of a feature's commonest values to list. They are exact until it has more
            than 4,096 distinct ones; `commonest_error` then bounds the error.
        split: For a TFDS folder, the records to describe, as in `open_tfds`. The features are then
            those that TFDS decodes, with their dtypes, shapes and label names.
        **options: The options that jobs share; see Options.

    Returns:
        A Stats, with `records`, `record_sizes`, `files`, `features` by name, and `to_json()`.

    Raises:
        SchemaError: No record has one of `columns`, or one of `split` does not fit features.json.
        ArgumentError: There is no such split, or `paths` is not a TFDS folder.
        FileNotFoundError: A path matches no file.
        CorruptRecordError: An input is damaged, or is not a TFRecord.

    Example:
        >>> _ = rm.write("pets.tfrecord", {"kind": ["cat", "dog", "dog"], "age": [1, 2, 6]})
        >>> features = rm.stats("pets.tfrecord").features
        >>> features["kind"].commonest, features["age"].values.mean
        ([(b'dog', 2), (b'cat', 1)], 3.0)
    """
    job, top = Job("stats", options, paths), settings.at_least(0, "top", top)
    keys = None if columns is None else as_names("columns", columns)
    return stats_of(job, find_subject(job.paths, split, job.options.storage_options), keys, top)


def stats_of(job: Job, subject: Subject, keys: list[str] | None, top: int) -> Stats:
    """`stats` as a part of a job."""
    return profile_of(job, subject, keys, top, None).stats


def profile_of(
    job: Job, subject: Subject, keys: list[str] | None, top: int, class_name: re.Pattern[str] | None
) -> Profile:
    """With the `class_name` that tells features of classes, it ranks values and picks records."""
    try:
        return _describe(job, subject, keys, top, class_name)
    except MisfitRecordError as error:
        warn_of_metadata(error)
        return _describe(job, Subject(subject.catalog), keys, top, class_name)


def _describe(
    job: Job, subject: Subject, keys: list[str] | None, top: int, class_name: re.Pattern[str] | None
) -> Profile:
    files, view, total, described = subject.catalog.files, subject.tfds, Tally(), []
    finder = ColumnFinder(settings.max_features())
    picker = None if class_name is None else RecordPicker(class_name, view)
    if view:
        keys = None if keys is None else view.expand(keys)
        finder = LeafFinder(settings.max_features(), view, keys)
    with job.tracking(inflated_size(files)) as advance:
        work = functools.partial(_tally_file, finder, picker, keys, subject.catalog)
        with closed_after(job.engine.run(work, range(len(files)), files, advance)) as tallies:
            for file, tally in zip(files, tallies, strict=True):
                compression = detect_compression(file.head)
                described.append(FileStats(file.path, file.size, compression, tally.records))
                _add(total, tally, file)
    named = _named(total)
    features = {name: total.features[each].result(each, top) for name, each in named.items()}
    if view:
        features = {name: with_metadata(view, feature) for name, feature in features.items()}
    for key in keys or ():
        if not (view and key in view.leaves) and all(
            feature.key != key for feature in features.values()
        ):
            raise SchemaError(
                f"no record has {key!r}: {near_names(key, _keys(files))}", feature=key
            )
    sizes = summary_of(total.sizes)
    return Profile(
        Stats(total.records, sizes, total.others, total.first_other, described, features),
        {n: found for n, each in named.items() if (found := total.features[each].distribution())},
        total.picks.overall,
        {
            n: sorted(own.values())
            for n, each in named.items()
            if (own := total.picks.classes.get(each))
        },
    )


def _tally_file(
    finder: ColumnFinder,
    picker: RecordPicker | None,
    keys: list[str] | None,
    catalog: Catalog,
    number: int,
    advance: Advance,
) -> Tally:
    def tally_run(run: list[Records]) -> tuple[Tally, int]:
        records = Records.concat(run)
        tally = Tally.of(records, finder, keys, is_ranked=picker is not None)
        if picker and len(records):
            tally.picks = picker.pick(records, number, tally.features)
        return tally, framed_bytes(records)

    total, file = Tally(), catalog.files[number]
    threads = min(settings.threads(), _MOST_THREADS) if file.size > 1 << 16 else 0
    runs = _even_runs(catalog.scan_file(number))
    with closed_after(ordered_map(tally_run, runs, threads)) as tallies:
        for tally, size in tallies:
            _add(total, tally, file)
            advance(size)
    return total


def _even_runs(chunks: Stream[Records]) -> Stream[list[Records]]:
    """Runs that end at the same records however a file is read, as sums of floats need."""
    run: list[Records] = []
    room = 0
    with closed_after(chunks):
        for chunk in chunks:
            starts, at = np.append(0, np.cumsum(chunk.spans.sizes() + FRAME_BYTES)), 0
            while at < len(chunk):
                room = room if run else max(_run_bytes(chunk.slice(at, at + 1)), 1)
                stop = min(int(starts.searchsorted(starts[at] + room)), len(chunk))
                run.append(chunk.slice(at, stop))
                room, at = room - int(starts[stop] - starts[at]), stop
                if room <= 0:
                    yield run
                    run = []
            del chunk  # or two large records would be held while the next is read
    if run:
        yield run


def _run_bytes(first: Records) -> int:
    """Judged by a run's first record: small integers take eight times the room once decoded."""
    size = framed_bytes(first)
    if 64 * size > _RUN_BYTES:  # too large to copy for a look
        return _RUN_BYTES // 8
    features = features_of(first.spans.to_list()[0]) or {}
    steps = (step for feature in features.values() for step in feature.steps if step is not None)
    return _RUN_BYTES * size // max(size, 8 * sum(map(len, steps)))


def _add(total: Tally, more: Tally, file: File) -> None:
    total.add(more)
    if len(total.features) > (limit := settings.max_features()):
        fault = _native.Fault("too_many_features", 0, "", limit, 0)
        raise explain_fault(fault, lambda _: Place(file.path))


def _named(total: Tally) -> dict[str, Identity]:
    """A list after a feature of its key gets `:steps`, and a rarer kind gets its own name."""
    context = {identity.key for identity in total.features if not identity.is_list}
    displaced = displaced_lists(context, {each.key for each in total.features if each.is_list})
    named: dict[str, Identity] = {}
    for identity, _ in sorted(
        total.features.items(), key=lambda item: (item[0][:2], -item[1].present, item[0].kind)
    ):
        name = displaced.get(identity.key, identity.key) if identity.is_list else identity.key
        while name in named:
            name += f":{identity.kind}"
        named[name] = identity
    return named


def _keys(files: Sequence[File]) -> list[str]:
    """The features at the start of the data, to suggest from."""
    for file in files:
        with closed_after(scan(file)) as chunks:
            for chunk in chunks:
                columns, _ = ColumnFinder(settings.max_features()).read(chunk)
                return [column.identity.key for column in columns]
    return []
