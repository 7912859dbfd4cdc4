"""Commands that check, repair, edit and reorder files."""

import dataclasses
import warnings
from fractions import Fraction
from typing import Annotated, Unpack

import typer

import recmill as rm
from recmill.cli import options
from recmill.cli.conditions import Conditions
from recmill.cli.output import (
    count_of,
    emit,
    emit_json,
    emit_result,
    printable,
    printing_verdict,
)
from recmill.errors import ArgumentError, RecmillWarning
from recmill.jobs.options import AllOptions, ReadOptions, WriteOptions
from recmill.jobs.tfds_folder import find_folder
from recmill.jobs.verify import Verification
from recmill.tfrecord.find import find_files

Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Names = list[str] | None


def verify(
    paths: options.Paths,
    parse: Annotated[
        bool, typer.Option("--parse", help="Also check that each record is an Example.")
    ] = False,
    schema: options.SchemaFile = None,
    images: Annotated[
        bool, typer.Option("--images", help="Also check that each image can be decoded.")
    ] = False,
    max_faults: Annotated[int, typer.Option(min=1, help="The most to list for a file.")] = 1000,
    manifest: Annotated[
        str | None, typer.Option(metavar="FILE", help="A manifest that is not beside the data.")
    ] = None,
    as_json: options.Json = False,
    **flags: Unpack[ReadOptions],
) -> None:
    """Check every CRC, and any manifest or TFDS metadata. Lists each fault, and then exits 1.

    \b
    Examples:
      recmill verify data/
      recmill verify 'train-*' --schema schema.json --json
    """
    found = rm.verify(
        paths,
        parse=parse,
        schema=schema,
        images=images,
        max_faults=max_faults,
        manifest=manifest,
        **flags,
    )
    with printing_verdict():
        _show_verification(found, as_json)
    raise typer.Exit(0 if found.ok else 1)


def _show_verification(found: Verification, as_json: bool) -> None:
    if as_json:
        emit_json({"ok": found.ok, "records": found.records, **dataclasses.asdict(found)})
        return
    for file in found.files:
        for fault in file.faults:
            emit(printable(str(fault)))
        if file.has_more:
            emit(printable(f"{file.path}: there are more faults; --max-faults lists more"))
    files = count_of(len(found.files), "file")
    if found.ok:
        emit(f"ok: {count_of(found.records, 'record')} in {files}")
        return
    faulty = sum(bool(file.faults) for file in found.files)
    more = "over " if any(file.has_more for file in found.files) else ""
    emit(
        f"{more}{count_of(len(found.faults), 'fault')} in {faulty} of {files}; "
        f"{count_of(found.records, 'record')} with sound CRCs"
    )
    if any(f.records and any(fault.size is not None for fault in f.faults) for f in found.files):
        emit("`recmill repair` copies the sound records")


def repair(
    paths: options.Paths,
    output: options.Output,
    as_json: options.Json = False,
    **flags: Unpack[AllOptions],
) -> None:
    """Copy every sound record of damaged files, and list the bytes that are lost.

    In place, each damaged original is kept beside its file as .NAME.damaged.

    \b
    Examples:
      recmill repair broken.tfrecord -o mended.tfrecord
      recmill repair data/ -o mended/ --json
    """
    result = rm.repair(options.one_or_many(paths), output, **flags)
    if as_json:
        emit_json(dataclasses.asdict(result))
        return
    for each in result.lost:
        extent = f"lost bytes {each.offset} to {each.offset + each.size}"
        where = extent if each.size else f"at byte {each.offset}"
        emit(printable(f"{each.path}, record {each.record}: {where}: {each.cause}"))
    for path in result.backups:
        emit(f"kept the damaged original as {printable(path)}")
    emit_result(result, as_json)


def edit(
    paths: options.Paths,
    output: options.Output,
    drop: Annotated[Names, typer.Option(help="Remove these; repeat it, or use commas.")] = None,
    keep: Annotated[Names, typer.Option(help="Remove all but these and the renamed.")] = None,
    rename: Annotated[Names, typer.Option(metavar="OLD=NEW", help="Rename a feature.")] = None,
    where: options.Where = None,
    as_json: options.Json = False,
    **flags: Unpack[AllOptions],
) -> None:
    """Drop, keep and rename features, and filter records. All other bytes stay the same.

    \b
    Examples:
      recmill edit in.tfrecord -o out.tfrecord --drop debug,raw --rename y=label
      recmill edit data/ -o small/ --keep image,label --where 'label < 10'
      recmill edit robot/1.0.0 -o robot/1.1.0 --drop steps/depth  # with TFDS's metadata
    """
    renames = _pairs(options.split_commas(rename) or [], "--rename takes OLD=NEW")
    conditions = _conditions(where, paths) if where else None
    result = rm.edit(
        options.one_or_many(paths),
        output,
        options.split_commas(drop),
        renames or None,
        conditions,
        keep=options.split_commas(keep),
        schema=conditions.schema if conditions else None,
        **flags,
    )
    emit_result(result, as_json)


def _conditions(texts: list[str], paths: list[str]) -> Conditions:
    with warnings.catch_warnings(action="ignore", category=RecmillWarning):  # the job repeats them
        tfds = find_folder(paths, None)
        files = tfds.all_data() if tfds else find_files(paths)
    return Conditions(texts, files, None, lambda: tfds.folder.labels if tfds else {})


def _pairs(texts: list[str], usage: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise ArgumentError(f"{usage}, not {text!r}")
        if name in pairs:
            raise ArgumentError(f"{name!r} is given twice")
        pairs[name] = value
    return pairs


def split(
    paths: options.Paths,
    outputs: Annotated[
        list[str],
        typer.Option("--output", "-o", metavar="PATH=FRACTION", help="Repeat it for each part."),
    ],
    seed: Seed = 0,
    stratify: Annotated[
        str | None, typer.Option(metavar="NAME", help="Split each value of this feature alike.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep each value of this feature together.")
    ] = None,
    shards: options.Shards = None,
    as_json: options.Json = False,
    **flags: Unpack[WriteOptions],
) -> None:
    """Divide the records at random among outputs, by fractions such as 0.8, 80% or 1/3.

    \b
    Examples:
      recmill split all.tfrecord -o train.tfrecord=0.8 -o test.tfrecord=0.2
      recmill split data/ -o train.tfrecord@8=90% -o test.tfrecord=10% --group patient
    """
    parts = _pairs(outputs, "--output takes PATH=FRACTION")
    shares = {path: _fraction(text) for path, text in parts.items()}
    result = rm.split(paths, shares, seed, stratify=stratify, group=group, shards=shards, **flags)
    if as_json:
        emit_json(dataclasses.asdict(result))
        return
    for path, count in result.counts.items():
        emit(f"wrote {count_of(count, 'record')} to {printable(path)}")


def _fraction(text: str) -> float:
    try:
        return float(Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        raise ArgumentError(f"{text!r} is not a fraction such as 0.8, 80% or 1/3") from None


def shuffle(
    paths: options.Paths,
    output: options.Output,
    seed: Seed = 0,
    shards: options.Shards = None,
    memory_bytes: Annotated[
        int, typer.Option(min=1, help="Hold this much; the rest waits on disk.")
    ] = 128 << 20,
    as_json: options.Json = False,
    **flags: Unpack[WriteOptions],
) -> None:
    """Write all the records in a random order, even if they exceed memory.

    \b
    Examples:
      recmill shuffle sorted.tfrecord -o shuffled.tfrecord
      recmill shuffle data/ -o train.tfrecord.gz --shards 64 --seed 7
    """
    result = rm.shuffle(paths, output, seed, shards, memory_bytes=memory_bytes, **flags)
    emit_result(result, as_json)


COMMANDS = (verify, repair, edit, split, shuffle)
