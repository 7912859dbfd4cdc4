"""Running a Pipeline's steps over the frames of a column."""

import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native
from recmill.aliases import Int64s
from recmill.codec.batch import Column, batch_bytes
from recmill.codec.borrowed import BorrowedRows
from recmill.errors import ArgumentError, RecmillError, SchemaError, at_row, reword, warn
from recmill.image.decoding import DecodingPass
from recmill.image.frames import Frames, encoded_frames, pixel_frames, planar_frames
from recmill.image.passes import Pass, dtype_after, in_parts
from recmill.image.plain import Keys, PlainStep
from recmill.image.step import UINT8, UINT16, Step
from recmill.image.steps import Decode, FromCHW, Pad, PadTo, RandomBrightness
from recmill.threads import share_of_threads

_PLAIN_COST = 8  # a byte takes a plain step as long as it takes to copy this many


@dataclass(slots=True)
class Processed:
    """A column after the steps."""

    frames: Frames  # as they came
    results: NDArray[Any]  # one for each frame
    empty_clip: NDArray[Any]
    sizes: Int64s  # the height and width that each row came with
    faults: dict[int, RecmillError] = field(default_factory=dict)  # of the frames that are black
    has_fallback: bool = False

    def column(self) -> Column:
        """The results, in rows again."""
        return self.frames.column_of(self.results, self.empty_clip)


class Runner:
    """The steps of a Pipeline, ready to run. Errors name the row, but not the feature.

    Plain steps cut the others into passes: [Decode, Resize], RandomHue, [Normalize].
    """

    def __init__(self, steps: Sequence[Step], max_pixels: int) -> None:
        _check_uint16(steps)
        self.steps, self.max_pixels = steps, max_pixels
        first = steps[0] if steps else None
        self.decode = first if isinstance(first, Decode) else None
        self._planes = first.shape if isinstance(first, FromCHW) else None
        self._may_blank = any(map(_blanks_uint8, steps))
        self._whole = Pass(steps, 0, len(steps), max_pixels)
        if self.decode and self.decode.fallback:
            _check_fallback(self.decode.fallback, self._whole)
        plain = {at: step for at, step in enumerate(steps) if isinstance(step, PlainStep)}
        stops = [*plain, len(steps)]
        self._head = Pass(steps, 0, stops[0], max_pixels) if plain else self._whole
        self._tail: list[tuple[PlainStep, int, Pass | None]] = []
        for (at, step), stop in zip(plain.items(), stops[1:], strict=True):
            rest = Pass(steps, at + 1, stop, max_pixels)
            # As in the kernel, each kind of step draws from streams of its own.
            earlier = sum(type(other) is type(step) for other in steps[:at])
            stream = zlib.crc32(type(step).__name__.encode()) << 32 | earlier
            self._tail.append((step, stream, rest if stop > at + 1 or rest.to_planes else None))

    def frames_of(self, column: Column | BorrowedRows) -> Frames:
        """The column, read as the first step wants it."""
        if isinstance(column, BorrowedRows):
            if self.decode and column.dtype == object:
                return Frames(column)
            shape = self._planes or column.row_shape
            is_stills = len(shape) == 3 and column.row_shape in (shape, (math.prod(shape),))
            if is_stills and not self.decode:
                return Frames(BorrowedRows(column.rows, shape, column.dtype))
            column = column.copy()
        if self.decode:
            return encoded_frames(column)
        return planar_frames(column, self._planes) if self._planes else pixel_frames(column)

    def run(self, frames: Frames, keys: Keys, has_keys: bool = True) -> Processed:
        """Runs the steps, with a key for each row. Without `has_keys`, those are placeholders."""
        keys, head = frames.for_each_frame(keys), self._head
        faults: dict[int, RecmillError] = {}
        with placing_errors_in_rows(frames):
            if self.decode:
                results, sizes, faults = DecodingPass(self.decode, head, frames, keys).run()
                channels, dtype = self.decode.channels, UINT8
            else:
                results, sizes = head.run(frames.items, keys)
                channels, dtype = head.form_of(frames.items)
            for step, stream, rest in self._tail:
                own_keys = _native.derive_keys(stream, keys.view(np.int64)) if has_keys else None
                results = _run_plain(step, results, own_keys)
                if rest and (len(results) or results.dtype != object):
                    results = rest.run(results, keys)[0]
        self._warn_of_blank_images(frames.items)
        whole, form = self._whole, self._whole.form_for(channels, dtype)
        if not len(results) and results.dtype == object:
            results = whole.narrow(whole.allocate_results(0, form))
        empty_clip = whole.narrow(np.empty((0, *whole.shape_of((0, 0), channels)), form[1]))
        has_fallback = bool(self.decode and self.decode.fallback)
        return Processed(frames, results, empty_clip, frames.row_sizes(sizes), faults, has_fallback)

    def run_borrowed(self, rows: BorrowedRows, keys: Keys) -> NDArray[Any] | None:
        """The usual work of a loader's thread, with little Python. None leaves it to `run`."""
        head, shape, decode = self._head, rows.row_shape, self.decode
        if self._planes or self._tail or not head.size:
            return None
        try:
            if decode and not decode.fallback and rows.dtype == object:
                out = DecodingPass(decode, head, Frames(rows), keys).run()[0]
            elif not decode and len(shape) == 3 and share_of_threads() == 1:
                out = head.allocate(len(keys), head.size, head.form_for(shape[2], rows.dtype))
                is_float = rows.dtype != UINT8
                head.program.run(rows.rows, shape, is_float, False, keys, out, head.to_planes)
                out = head.narrow(out)
            else:
                return None
        except _native.Fault:  # `run` meets it again, and says where
            return None
        self._warn_of_blank_images(rows)
        return out

    def outlines(self, sizes: Int64s, keys: Keys) -> NDArray[np.float64]:
        """For each row, and for x then y: the size, scale, offset, start and end of its axis."""
        outlines = np.zeros((len(keys), 2, 5))
        has_pixels = sizes[:, 0] > 0
        traced = self._whole.program.trace(sizes[has_pixels].ravel(), keys[has_pixels])
        outlines[has_pixels] = traced.reshape(-1, 2, 5)[:, ::-1]
        outlines[~has_pixels, :, 0] = 1
        return outlines

    def _warn_of_blank_images(self, items: Any) -> None:
        """A brightness meant for 0 to 255 ruins uint8 images, and training would just go on."""
        if not len(items) or not self._may_blank:
            return
        dtype = getattr(items[0], "dtype", None) if items.dtype == object else items.dtype
        for step in _blanking_steps(self.steps, dtype):
            warn(
                f"{step} treats uint8 as 0 to 1, so it turns images all black or white; "
                'divide max_delta by 255, or put Cast("float32") before it'
            )


def _blanks_uint8(step: Step) -> bool:
    return isinstance(step, RandomBrightness) and step.max_delta > 1


def _blanking_steps(steps: Sequence[Step], dtype: object) -> Iterator[Step]:
    for step in steps:
        if dtype == UINT8 and _blanks_uint8(step):
            yield step
        dtype = dtype if (given := step._gives()) is None else given


@contextlib.contextmanager
def placing_errors_in_rows(frames: Frames) -> Iterator[None]:
    """Makes an error about a frame of a clip name the row, and the frame within it."""
    try:
        yield
    except RecmillError as error:
        if (frame := error.row) is not None and frames.splits is not None:
            row = frames.row_of(frame)
            reword(at_row(error, row), f"frame {frame - frames.splits[row]}: {error.cause}")
        raise


def _run_plain(step: PlainStep, images: NDArray[Any], keys: Keys | None) -> NDArray[Any]:
    """`images` come from a pass, so nothing else holds them."""
    is_in_place = images.dtype == object or step._gives() in (None, images.dtype)
    out = images if is_in_place else np.empty(images.shape, step._gives())

    def apply(stack: NDArray[Any], start: int) -> NDArray[Any]:
        try:
            return step._apply(stack, None if keys is None else keys[start : start + len(stack)])
        except RecmillError as error:
            if error.row is not None and error.path is None:
                at_row(error, start + error.row)
            raise

    def run_part(start: int, stop: int) -> None:
        if images.dtype == object:
            for at in range(start, stop):
                out[at] = apply(images[at][None], at)[0]
        elif start < stop:
            out[start:stop] = apply(images[start:stop], start)  # NumPy skips a copy onto itself

    in_parts(run_part, len(images), _PLAIN_COST * batch_bytes({"": images}))
    return out


def _check_fallback(size: tuple[int, int], steps: Pass) -> None:
    """Or else the first bad image would stop training after all."""
    try:
        steps.check_takes(size)
    except SchemaError as error:
        raise ArgumentError(f"the steps cannot take fallback={size}: {error.cause}") from None


def _check_uint16(steps: Sequence[Step]) -> None:
    for at, step in enumerate(steps):
        if dtype_after(steps[:at]) != UINT16:
            continue
        is_misfit = isinstance(step, Pad | PadTo) and step.value not in range(1 << 16)
        if step._scales_by_dtype or is_misfit:
            raise ArgumentError(f'{step} cannot work on uint16; put Cast("float32") before it')
