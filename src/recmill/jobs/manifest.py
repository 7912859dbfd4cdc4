"""Writing the manifest of files that exist."""

import dataclasses
import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Unpack

from recmill.aliases import Advance, PathLike, Paths
from recmill.errors import ArgumentError, Place
from recmill.jobs.describing import describe_file
from recmill.jobs.manifest_upkeep import kept_entries, write_manifest
from recmill.jobs.options import ReportOptions, takes_options
from recmill.jobs.runner import Job
from recmill.jobs.tfds_folder import find_folder
from recmill.storage.companions import MANIFEST_NAME
from recmill.storage.locate import locate
from recmill.storage.outputs import Output, Target
from recmill.storage.protocol import STAGING_FOLDER, File
from recmill.storage.transaction import Result
from recmill.tfrecord.manifest.entry import Description
from recmill.tfrecord.manifest.lookup import manifest_in
from recmill.threads import closed_after, ordered_map

_FILES_IN_A_TASK = 256  # so that few descriptions wait to be written


@takes_options
def manifest(
    paths: Paths, output: PathLike | None = None, **options: Unpack[ReportOptions]
) -> Result:
    """Reads the files once, and stores their counts, offsets and schema for `open` to use.

    With a manifest, `len`, `state_dict` and a loader's planning read no data. It changes no result.

    Args:
        paths: A file, folder, glob, shard set or URL, or a list of them, as in `open`.
        output: Where to write it, to be named in `open(manifest=...)`. None is a hidden file in
            each folder of the data, which `open` finds by itself. That one is brought up to date
            without `overwrite`, and keeps what it says of the folder's other files.
        **options: The options that jobs share; see Options.

    Returns:
        A Result, with the `paths` of the manifests and the number of `records` that were read.

    Raises:
        CorruptRecordError: A file is damaged, so `repair` it first; or another job changed it.
        FileExistsError: `output` exists, and `overwrite` is false.

    Example:
        >>> _ = rm.write("data/train.tfrecord", {"id": np.arange(10)}, shards=2)
        >>> rm.manifest("data").records
        10
        >>> len(rm.open("data", manifest=True))
        10
    """
    job = Job("manifest", options, paths)
    if tfds := find_folder(job.paths, job.options.storage_options):
        job.inputs = tfds.all_data()
    files = job.inputs = list({file.path: file for file in job.inputs}.values())
    if output is None:
        job.options = dataclasses.replace(job.options, overwrite=True)
        by_folder: dict[str, dict[str, File]] = {}
        for file in files:
            folder, name = posixpath.split(file.path)
            by_folder.setdefault(file.storage.canonical(folder), {})[name] = file
        groups = list(by_folder.values())
        targets = [_target_beside(next(iter(group.values()))) for group in groups]
    else:
        groups, targets = [_name_all(files)], [Target(*locate(output, job.options.storage_options))]
    records = 0

    def describe(group: dict[str, File], advance: Advance) -> Iterator[tuple[str, Description]]:
        nonlocal records
        own = list(group.values())
        tasks = [
            part[at : at + _FILES_IN_A_TASK]
            for part in job.engine.divide(own)
            for at in range(0, len(part), _FILES_IN_A_TASK)
        ]
        with closed_after(job.engine.run(_describe_all, tasks, own, advance)) as results:
            for name, found in zip(group, itertools.chain.from_iterable(results), strict=True):
                records += found.entry.records
                yield name, found

    def fill() -> int:
        for file in job.transaction.replaced_inputs:
            raise ArgumentError(
                "the output is one of the data files; name another", Place(file.path)
            )
        if output is None:  # or it would bring back entries that another job has just removed
            job.transaction.described += files
        with job.tracking(sum(file.size for file in files)) as advance:
            for staged, group in zip(job.outputs, groups, strict=True):
                others = _other_entries(job, staged, group) if output is None else ()
                with closed_after(describe(group, advance)) as described:
                    write_manifest(staged, itertools.chain(described, others))
        return records

    return job.run(lambda: targets, fill)


def _describe_all(files: Sequence[File], advance: Advance) -> list[Description]:
    descriptions = []
    with closed_after(ordered_map(describe_file, files)) as results:
        for file, description in zip(files, results, strict=True):
            descriptions.append(description)
            advance(file.size)
    return descriptions


def _target_beside(file: File) -> Target:
    return Target(file.storage, posixpath.join(posixpath.dirname(file.path), MANIFEST_NAME))


def _name_all(files: Sequence[File]) -> dict[str, File]:
    """Each file by its path from the deepest folder that holds them all."""
    parts = [file.path.split("/") for file in files]
    shared = len(posixpath.commonprefix([each[:-1] for each in parts]))
    return {"/".join(each[shared:]): file for each, file in zip(parts, files, strict=True)}


def _other_entries(
    job: Job, output: Output, group: dict[str, File]
) -> Iterator[tuple[str, Description]]:
    """Looks only once the files are read, so as not to miss what a job added meanwhile."""
    storage, folder = output.target.storage, posixpath.dirname(output.target.path)
    if old := manifest_in(storage, folder):
        others = set(storage.list_names(folder)) - group.keys()
        if others - {MANIFEST_NAME, STAGING_FOLDER}:
            job.transaction.described.append(old)
        yield from kept_entries(old, others.__contains__) if others else ()
