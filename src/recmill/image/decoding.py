"""The first pass over a column of encoded images.

The kernel takes the JPEGs that it can, decoding only what the steps will use. Libraries decode the
rest, one at a time. An image that occurs twice is decoded once, or once for each set of draws.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native, magic
from recmill.aliases import Int64s
from recmill.codec.borrowed import BorrowedRows
from recmill.errors import CorruptRecordError, RecmillError, SchemaError, at_row
from recmill.image import jpeg
from recmill.image.encoded import decode_image
from recmill.image.frames import Frames
from recmill.image.passes import Pass, in_parts, map_images
from recmill.image.plain import Keys
from recmill.image.step import FLOAT32
from recmill.image.steps import Decode

_DECODING_COST = 64  # a byte to decode takes as long as this many to copy


class DecodingPass:
    """Decodes frames and runs a Pass on them."""

    def __init__(self, step: Decode, rest: Pass, frames: Frames, keys: Keys) -> None:
        self._step, self._pass, self._frames, self._keys = step, rest, frames, keys
        self._files: BorrowedRows | list[bytes]
        if isinstance(frames.items, BorrowedRows):
            self._files, self._spans = frames.items, frames.items.rows
        else:
            self._files = _as_bytes(frames.items, step)
            self._spans = _native.Spans.from_objects(self._files)
        self._firsts = _native.first_equal(self._spans)
        self._form = rest.form_for(step.channels, step._gives())
        self._results = rest.allocate_results(len(keys), self._form)
        self._sizes = np.zeros((len(keys), 4), np.int64)  # of the image, and then of the result
        self._faults: dict[int, RecmillError] = {}

    def run(self) -> tuple[NDArray[Any], Int64s, dict[int, RecmillError]]:
        """The results, each image's height and width, and the faults that a fallback covered."""
        frames = _native.count_up(0, len(self._keys))
        if self._firsts.tobytes() == frames.tobytes():
            self._run_all(frames)
        else:
            self._run_with_repeats(frames)
        for at in sorted(self._faults):
            self._run_black(at)
        return self._pass.narrow(self._results), self._sizes[:, :2], self._faults

    def _run_with_repeats(self, frames: Int64s) -> None:
        firsts, results = self._firsts, self._results
        if self._pass.is_random:  # the first with the same key too
            seen: dict[tuple[int, int], int] = {}
            pairs = zip(firsts.tolist(), self._keys.tolist(), strict=True)
            firsts = np.array([seen.setdefault(pair, at) for at, pair in enumerate(pairs)])
        is_copy = firsts != frames
        # Equal images come together, in the order of the first of each.
        distinct = np.flatnonzero(~is_copy)
        self._run_all(distinct[self._firsts[distinct].argsort(kind="stable")])
        for at in np.flatnonzero(is_copy).tolist() if self._faults else ():
            if fault := self._faults.get(int(firsts[at])):
                self._faults[at], is_copy[at] = fault, False
        copies = np.flatnonzero(is_copy)
        self._sizes[copies] = self._sizes[firsts[copies]]
        originals = results[firsts[copies]]
        results[copies] = originals if self._pass.size else map_images(np.copy, originals)

    def _run_all(self, frames: Int64s) -> None:
        cost = _DECODING_COST * self._spans.nbytes + self._results.nbytes
        in_parts(lambda start, stop: self._run_some(frames[start:stop]), len(frames), cost)

    def _run_some(self, frames: Int64s) -> None:
        declined = self._run_kernel(frames) if self._step.values is None else frames.tolist()
        for first, equal in itertools.groupby(declined, self._firsts.__getitem__):
            try:
                pixels = self._decode(self._files[int(first)])
            except (SchemaError, CorruptRecordError) as error:
                is_bad = isinstance(error, CorruptRecordError) or error.kind == "too_large"
                if not (is_bad and self._step.fallback):
                    at_row(error, int(first))
                    raise
                self._faults |= dict.fromkeys(equal, error.with_traceback(None))
                continue
            for at in equal:
                self._run_on(pixels, at)

    def _run_kernel(self, frames: Int64s) -> list[int]:
        """Returns the frames that it declines."""
        rest, step, (channels, dtype) = self._pass, self._step, self._form
        if not jpeg.has_library() and len(frames) and self._files[frames[0]].startswith(magic.JPEG):
            jpeg.library()  # to fail now, and not hours later at the first odd file
        out = self._results if rest.size else None
        declined, unstacked = rest.program.run_jpegs(
            self._spans, frames, channels, bool(step.exif), self._keys, self._sizes, out,
            dtype == FLOAT32, rest.to_planes,
        )  # fmt: skip
        for at, data in unstacked.items():
            self._results[at] = data.view(dtype).reshape(
                rest.shape_of(self._sizes[at, 2:].tolist(), channels)
            )
        return declined

    def _decode(self, data: bytes) -> NDArray[Any]:
        step, limit = self._step, self._pass.max_pixels
        return decode_image(
            data,
            step.channels,
            max_pixels=limit,
            strict=step.strict,
            values=step.values,
            exif=step.exif,
        )

    def _run_on(self, pixels: NDArray[Any], at: int) -> None:
        self._pass.run_one(pixels, self._keys, self._results, at)
        self._sizes[at, :2] = pixels.shape[:2]

    def _run_black(self, at: int) -> None:
        """In a clip, it takes the size of the other frames."""
        size = self._step.fallback or ()
        if (splits := self._frames.splits) is not None:
            row = self._frames.row_of(at)
            others = self._sizes[splits[row] : splits[row + 1], :2]
            size = next((tuple(other) for other in others if other[0]), size)
        self._run_on(np.zeros((*size, self._step.channels), self._step._gives()), at)


def _as_bytes(items: NDArray[Any], step: Decode) -> list[bytes]:
    files: list[Any] = items.tolist()
    if set(map(type, files)) <= {bytes}:
        return files
    for at, item in enumerate(files):
        if item is None and step.fallback:
            item = b""
        if not isinstance(item, bytes | bytearray | memoryview):
            raise at_row(SchemaError(f"Decode takes bytes, not {type(item).__name__}"), at)
        files[at] = bytes(item)
    return files
