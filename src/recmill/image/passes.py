"""A run of steps that the kernel does in one pass over each image."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native, remedies, threads
from recmill.aliases import Int64s
from recmill.codec.batch import batch_bytes
from recmill.codec.borrowed import BorrowedRows
from recmill.errors import SchemaError, at_row
from recmill.image.encoded import check_pixel_count
from recmill.image.plain import Keys
from recmill.image.step import FLOAT32, UINT8, UINT16, Step
from recmill.image.steps import Cast, FromCHW, ToCHW

Form = tuple[int, np.dtype[Any]]  # the channels and dtype

# Less work than this is done before a thread has started.
_BYTES_PER_TASK = 2 << 20

_CAUSES = {
    "empty": "the image is empty",
    "crop": "{step} is larger than the image, which is {size} at that step; Pad or Resize first",
    "pad_to": "{step} is smaller than the image, which is {size} at that step; Resize first",
    "reflect": "{step} must add less than the size of the image, which is {size} at that step",
    "pad_value": "{step} has a value that uint8 cannot hold; Cast to float32 first",
    "channels": "{step} needs one number, or one for each of the image's {found} channels",
    "too_large": "{step} would take a {size} image over the limit of {limit} pixels "
    f"({remedies.RAISE_PIXEL_LIMIT.python})",
}


def dtype_after(steps: Sequence[Step]) -> np.dtype[Any] | None:
    """The dtype that the steps give, unless it is that of their input."""
    return next((dtype for step in steps[::-1] if (dtype := step._gives()) is not None), None)


class Pass:
    """`steps[first:stop]` of a Pipeline. Errors name the frame as their row.

    The kernel has no uint16, so that goes through it as float32, which holds it exactly.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        first: int,
        stop: int,
        max_pixels: int,
        *,
        for_masks: bool = False,
    ) -> None:
        self._steps, self.max_pixels = steps, max_pixels
        own = steps[first:stop]
        whole = _native.ImageProgram(max_pixels)
        for label, step in enumerate(steps):
            step._add_to(whole, label)
        whole = whole.for_masks() if for_masks else whole
        self.program = whole.part(first, stop)
        self.is_random = any(step._is_random for step in own)
        self._from_planes = not for_masks and any(isinstance(step, FromCHW) for step in own)
        self.to_planes = (
            not for_masks and stop == len(steps) and any(isinstance(s, ToCHW) for s in steps)
        )
        self._casts_first = any(isinstance(step, Cast) for step in own[self._from_planes :][:1])
        self._takes_uint16 = dtype_after(steps[: max(first, 1)]) == UINT16
        self._dtype = None if for_masks else dtype_after(steps[:stop])
        self.size = None  # the height and width of every result, if the steps fix them
        if sized := [(at, size) for at, step in enumerate(own, first) if (size := step._size())]:
            at, size = sized[-1]
            self.size = self._traced_size(whole.part(at, stop), size, 0, None)

    def run(self, items: Any, keys: Keys) -> tuple[NDArray[Any], Int64s]:
        """The results of a stack or a vector of images, and each image's height and width."""
        results, sizes = (self._run_each if items.dtype == object else self._run_stack)(items, keys)
        return self.narrow(results), sizes

    def check_takes(self, size: tuple[int, int]) -> None:
        """Raises the SchemaError that an image of this size would. No draw decides that."""
        check_pixel_count(*size, self.max_pixels)
        self._traced_size(self.program, size, 0, None)

    def _run_stack(self, given: Any, keys: Keys) -> tuple[NDArray[Any], Int64s]:
        stack = (
            given if isinstance(given, BorrowedRows) else BorrowedRows.of(self._usable(given, None))
        )
        size = stack.shape[2:] if self._from_planes else stack.shape[1:3]
        out_size = self.size or self._traced_size(self.program, size, 0, 0 if len(stack) else None)
        out = self.allocate(len(stack), out_size, self.form_of(stack))

        def run_part(start: int, stop: int) -> None:
            part = BorrowedRows(stack.rows.slice(start, stop), stack.row_shape, stack.dtype)
            self._run_kernel(part, keys[start:stop], out[start:stop], start)

        in_parts(run_part, len(out), math.prod(stack.shape) + out.nbytes)
        sizes = np.empty((len(stack), 2), np.int64)
        sizes[:] = size
        return out, sizes

    def _run_each(self, items: NDArray[Any], keys: Keys) -> tuple[NDArray[Any], Int64s]:
        sizes = np.empty((len(items), 2), np.int64)
        results = self.allocate_results(len(items), self.form_of(items))

        def run_part(start: int, stop: int) -> None:
            for at in range(start, stop):
                self.run_one(items[at], keys, results, at)
                sizes[at] = items[at].shape[:2]

        in_parts(run_part, len(items), batch_bytes({"": items}) + results.nbytes)
        return results, sizes

    def run_one(self, pixels: NDArray[Any], keys: Keys, results: NDArray[Any], at: int) -> None:
        """Fills in `results[at]`, which come from `allocate_results`."""
        stack, key = self._usable(pixels, at)[None], keys[at : at + 1]
        form = self.form_of(stack)
        if not self.size:
            size = self._traced_size(self.program, stack.shape[1:3], key[0], at)
            out = self.allocate(1, size, form)
            results[at] = out[0]
        elif form == (first := (results.shape[1 if self.to_planes else 3], results.dtype)):
            out = results[at : at + 1]
        else:
            cause = f"the image has {form[0]} channels of {form[1]}, but the batch's first"
            raise at_row(SchemaError(f"{cause} has {first[0]} of {first[1]}"), at)
        self._run_kernel(BorrowedRows.of(stack), key, out, at)

    def form_of(self, items: Any) -> Form:
        """That of the kernel's results, going by the first image."""
        if items.dtype != object:
            return self.form_for(items.shape[1 if self._from_planes else 3], items.dtype)
        if not len(items):
            return self.form_for(3, UINT8)
        return self.form_for(items[0].shape[2], self._usable(items[0][:0], 0).dtype)

    def form_for(self, channels: int, dtype: np.dtype[Any]) -> Form:
        """That of the kernel's results, for images of this form."""
        dtype = dtype if self._dtype is None else self._dtype
        return channels, FLOAT32 if dtype == UINT16 else dtype

    def narrow(self, results: NDArray[Any]) -> NDArray[Any]:
        """The kernel's results, in the dtype that the steps give."""
        if self._dtype != UINT16:
            return results
        return map_images(lambda pixels: pixels.astype(UINT16), results)

    def shape_of(self, size: Sequence[int], channels: int) -> tuple[int, ...]:
        """That of one result."""
        return (channels, *size) if self.to_planes else (*size, channels)

    def allocate(self, count: int, size: Sequence[int], form: Form) -> NDArray[Any]:
        """Room for results of one size."""
        shape, dtype = (count, *self.shape_of(size, form[0])), form[1]
        return np.ndarray(shape, dtype, _native.allocate(math.prod(shape) * dtype.itemsize))

    def allocate_results(self, count: int, form: Form) -> NDArray[Any]:
        """A stack if the steps fix the size, or else a vector to hold arrays."""
        return self.allocate(count, self.size, form) if self.size else np.empty(count, object)

    def _usable(self, pixels: NDArray[Any], at: int | None) -> NDArray[Any]:
        if pixels.dtype not in (UINT8, FLOAT32):
            if not (self._casts_first or self._takes_uint16) or pixels.dtype.kind not in "biuf":
                cause = f"images must be uint8 or float32, not {pixels.dtype}; begin with Cast"
                raise at_row(SchemaError(cause), at)
            return pixels.astype(FLOAT32, "C")
        return pixels if pixels.flags.c_contiguous and pixels.flags.aligned else pixels.copy()

    def _traced_size(
        self, program: _native.ImageProgram, size: tuple[int, ...], key: Any, at: int | None
    ) -> tuple[int, int]:
        try:
            outline = program.trace(np.array(size, np.int64), np.array([key], np.uint64))
        except _native.Fault as fault:
            raise self._explain(fault, at) from None
        return int(outline[0]), int(outline[5])

    def _run_kernel(self, stack: BorrowedRows, keys: Keys, out: NDArray[Any], first: int) -> None:
        form = stack.row_shape, stack.dtype == FLOAT32, self._from_planes
        try:
            self.program.run(stack.rows, *form, keys, out, self.to_planes)
        except _native.Fault as fault:
            raise self._explain(fault, first + fault.args[1]) from None

    def _explain(self, fault: _native.Fault, at: int | None) -> SchemaError:
        problem, _, size, label, found = fault.args
        step = self._steps[label] if self._steps else None
        cause = _CAUSES[problem].format(step=step, size=size, found=found, limit=self.max_pixels)
        return at_row(SchemaError(cause), at)


def map_images(change: Callable[[NDArray[Any]], NDArray[Any]], items: NDArray[Any]) -> NDArray[Any]:
    """Applies a function of the last axes to a stack at once, or to each image of a vector."""
    if items.dtype != object:
        return change(items)
    return np.fromiter(map(change, items), object, len(items))


def in_parts(work: Callable[[int, int], None], count: int, cost: int) -> None:
    """Calls `work(start, stop)` over all of `count`, on threads if `cost` bytes repay them."""
    parts = min(count, cost // _BYTES_PER_TASK)
    # A loader's reading threads already fill the cores, with a batch each.
    if parts < 2 or (crew := min(threads.share_of_threads(), parts)) == 1:
        return work(0, count)
    parts = min(parts, 4 * crew)
    bounds = itertools.pairwise(count * part // parts for part in range(parts + 1))
    for _ in threads.ordered_map(lambda part: work(*part), bounds, crew, parts):
        pass
    return None
