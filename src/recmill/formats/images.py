"""A folder of class folders of images as records. The files' bytes are stored as they are."""

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recmill import magic
from recmill._native import Spans
from recmill.aliases import Stream
from recmill.chunks import gather
from recmill.codec.batch import object_array
from recmill.codec.columns import AnyColumn
from recmill.errors import Place, RecmillError, listing, warn
from recmill.formats.file_objects import refuse_gzip
from recmill.formats.importing import BLOCK_BYTES, Import, Request
from recmill.storage.protocol import File
from recmill.tfrecord.other_formats import looks_like
from recmill.threads import ordered_map

_SUFFIX = re.compile(r".*\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|avif|p[bgp]m)", re.I | re.S)
_IMAGES_PER_TASK = 1024
_CLUTTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini", re.I | re.S)


class _Image(NamedTuple):
    file: File
    label: int
    name: str  # from the top folder on


def entries(folder: File) -> list[File]:
    """What a folder holds, by name, without what operating systems leave there."""
    found = folder.storage.list_folder(folder.path)
    return sorted((f for f in found if not _CLUTTER.fullmatch(f.name)), key=lambda f: f.name)


def is_image(file: File) -> bool:
    """Whether the file has an image's name."""
    return not file.is_folder and bool(_SUFFIX.fullmatch(file.path))


def read(folders: list[File], request: Request) -> Import:
    """Labels follow the sorted class names of all the folders, as in Keras and torchvision."""
    tops = [entry for folder in folders for entry in entries(folder)]
    classes = sorted({top.name for top in tops if top.is_folder})
    labels = {name: label for label, name in enumerate(classes)}
    images, others = [], [top.path for top in tops if is_image(top)]
    for top in (top for top in tops if top.is_folder):
        for name, file in _walk(top, top.name, ()):
            if is_image(file):
                images.append(_Image(file, labels[top.name], name))
            else:
                others.append(file.path)
    if not images:
        raise RecmillError(
            "this folder has no class folders with images, such as cat/1.jpg and dog/2.png; for "
            "other files in sub-folders, use a glob with **",
            Place(folders[0].path),
        )
    if others:
        warn(f"files that are not images in a class folder were left out: {listing(others, 3)}")
    _warn_of_odd_classes(images, classes)
    names = request.pick(["image", "label", "class", "filename"])

    def encode(run: list[_Image]) -> Spans:
        columns: dict[str, AnyColumn] = {
            "image": object_array([_content(image.file) for image in run]),
            "label": np.array([image.label for image in run]),
            "class": object_array([_as_bytes(classes[image.label]) for image in run]),
            "filename": object_array([_as_bytes(image.name) for image in run]),
        }
        return request.encode({name: columns[name] for name in names}, len(run), run[0].file.path)

    threads = 16 if folders[0].storage.has_latency else None  # requests wait, and use no core
    parts = [images[at : at + _IMAGES_PER_TASK] for at in range(0, len(images), _IMAGES_PER_TASK)]

    def read_parts(some: list[list[_Image]]) -> Stream[Spans]:
        runs = gather(itertools.chain(*some), lambda image: max(image.file.size, 4096), BLOCK_BYTES)
        return ordered_map(encode, runs, threads)

    return Import(len(images), parts, read_parts)


def _as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _walk(folder: File, name: str, above: tuple[str, ...]) -> Iterator[tuple[str, File]]:
    real = folder.storage.canonical(posixpath.join(folder.path, "."))
    if real in above:
        raise RecmillError("this link leads back to a folder above it", Place(folder.path))
    for entry in entries(folder):
        if entry.is_folder:
            yield from _walk(entry, f"{name}/{entry.name}", (*above, real))
        else:
            yield f"{name}/{entry.name}", entry


def _warn_of_odd_classes(images: list[_Image], classes: list[str]) -> None:
    counts = collections.Counter(image.label for image in images)
    if empty := [name for label, name in enumerate(classes) if label not in counts]:
        warn(f"the class folders {listing(empty)} hold no images, but each still takes a label")
    splits = {"train", "training", "val", "valid", "validation", "test", "testing"}
    if {name.lower() for name in classes} <= splits:
        warn(f"{listing(classes)} became the classes; if they are splits, convert each by itself")


def _content(file: File) -> bytes:
    if file.size > file.max_record_bytes:
        raise RecmillError(
            f"the image has {file.size} bytes, over the limit of {file.max_record_bytes} "
            "(RECMILL_MAX_RECORD_BYTES raises it)",
            Place(file.path),
        )
    data = file.read(0, file.size)
    if not magic.identify(data, "any image"):
        refuse_gzip(file, data)
        kind = looks_like(data[:1024])
        why = f": it looks like {kind}" if kind else "" if data else ": it is empty"
        raise RecmillError(f"this is not an image{why}; replace or remove it", Place(file.path))
    return data
