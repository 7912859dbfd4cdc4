"""A list of steps as a function of batches."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recmill import settings
from recmill.aliases import Batch
from recmill.codec.batch import object_array
from recmill.codec.borrowed import BorrowedRows
from recmill.codec.columns import as_complete_columns
from recmill.codec.ragged import Ragged
from recmill.codec.schema import as_text_name
from recmill.errors import (
    ArgumentError,
    CorruptRecordError,
    RecmillError,
    SchemaError,
    near_names,
    reword,
)
from recmill.image.boxes import Boxes
from recmill.image.masks import MaskColumns, MaskRunner, decoders_of
from recmill.image.plain import Keys
from recmill.image.runner import Processed, Runner
from recmill.image.step import Step
from recmill.image.steps import Decode, FromCHW
from recmill.image.validity import narrow_flags, valid_name
from recmill.loader.stages import RowwiseTransform
from recmill.threads import Lazy


class Pipeline(RowwiseTransform):
    """Applies steps to the images or clips of a column. Pass it to `random_map`, or `map`.

    A row's result depends on that row and its key alone. Other columns are passed on.

    Args:
        column: The name of the column. It holds arrays of height, width and channels, clips of
            those, or encoded images for Decode. Several names, in a list, get the same draws.
        steps: A list of steps, applied in order. If any is random, use `random_map`.
        masks: The names of columns that follow the first column's geometry, with nearest resizing.
            They skip the other steps and keep their dtype. Encoded ones give one channel of stored
            uint8, with Decode's other options; for another form, pass a dict such as
            `{"depth": Decode(1, values="uint16")}`.
        mask_fill: What padding adds to a mask, such as the class to ignore.
        boxes: The name of a column of detection boxes, or four names of coordinates. The boxes
            follow the image, and one that leaves it is dropped.
        box_format: "xyxy", "yxyx", "xywh" or "center_xywh", in pixels. With "rel_" in front, in
            fractions of the image. `boxes` needs it.
        per_box: The columns with one entry for each box, which is dropped along with it.
        max_pixels: The largest image to accept. None is RECMILL_MAX_PIXELS, or 256 million.

    Raises:
        ArgumentError: Decode or FromCHW is not first, a step cannot take Decode's fallback, or
            the options for boxes are incomplete.

    Example:
        >>> from recmill import image
        >>> augment = image.Pipeline("x", [image.RandomCrop(24, 24), image.Standardize()])
        >>> ds = rm.from_arrays({"x": np.zeros((4, 32, 32, 3), np.uint8)})
        >>> [batch["x"].shape for batch in ds.batch(2).random_map(augment, seed=0)]
        [(2, 24, 24, 3), (2, 24, 24, 3)]
    """

    # Defaults, for a Pipeline that an earlier release pickled.
    _others: tuple[str, ...] = ()
    _masks: tuple[str, ...] = ()

    def __init__(
        self,
        column: str | Sequence[str],
        steps: Iterable[Step],
        *,
        masks: MaskColumns = (),
        mask_fill: int = 0,
        boxes: str | Sequence[str] | None = None,
        box_format: str | None = None,
        per_box: str | Sequence[str] = (),
        max_pixels: int | None = None,
    ) -> None:
        names = tuple(map(as_text_name, column if isinstance(column, list | tuple) else (column,)))
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"a Pipeline takes a column's name and then steps, not {column!r}")
        if isinstance(steps, Step):
            raise TypeError(f"a Pipeline takes a list of steps, so write [{steps}]")
        self._column, self._others, self._steps = (
            str(names[0]),
            tuple(map(str, names[1:])),
            tuple(steps),
        )
        for at, step in enumerate(self._steps):
            if not isinstance(step, Step):
                raise TypeError(f"expected a step such as image.RandomFlip(), not {step!r}")
            if at and isinstance(step, Decode | FromCHW):
                raise ArgumentError(f"{step} must be the first step")
        if boxes is None and (box_format or per_box):
            raise ArgumentError("box_format and per_box need boxes=, the column of boxes")
        self._boxes = None if boxes is None else Boxes(boxes, box_format, per_box)
        decoders = decoders_of(masks, self._steps)
        self._masks = tuple(decoders)
        self._names = [self._column, *self._others, *self._masks]
        self._names += self._boxes.names + self._boxes.per_box if self._boxes else ()
        if len(set(self._names)) < len(self._names):
            raise ArgumentError(f"a column is named twice in {self._names}")
        self._runner = Lazy(functools.partial(Runner, self._steps, settings.max_pixels(max_pixels)))
        self._runner()
        fill = settings.at_least(-(2**63), "mask_fill", mask_fill)
        if fill >= 2**64:
            raise ArgumentError(f"mask_fill must be below 2**64, not {fill}")
        self._mask_runner = Lazy(functools.partial(_mask_runner, self._runner, decoders, fill))
        self._borrows = self._column

    def __repr__(self) -> str:
        column = [self._column, *self._others] if self._others else self._column
        masks = f", masks={list(self._masks)}" if self._masks else ""
        return f"Pipeline({column!r}, {list(self._steps)}{masks})"

    def __call__(self, batch: Mapping[str, Any], keys: ArrayLike | None = None) -> Batch:
        """Applies the steps to one batch, without a loader.

        Args:
            batch: A dict of columns. It is not changed.
            keys: One integer for each row, which seeds its draws. Random steps need them.

        Returns:
            A new batch.

        Raises:
            ArgumentError: A step is random, and there is not one key for each row.
            CorruptRecordError: An encoded image is damaged.
            SchemaError: A column is missing, or an image or box does not fit the steps.

        Example:
            >>> from recmill import image
            >>> crop = image.Pipeline("x", [image.RandomCrop(24, 24)])
            >>> crop({"x": np.zeros((2, 32, 32, 3), np.uint8)}, keys=[7, 8])["x"].shape
            (2, 24, 24, 3)
        """
        if isinstance(batch, Mapping) and self._column not in batch:
            batch = {as_text_name(name): column for name, column in batch.items()}
        runner, columns = self._runner(), self._columns_of(batch)
        row_keys = self._checked_keys(keys, len(columns[self._column]))
        if len(columns) == 1 and isinstance(rows := columns[self._column], BorrowedRows):
            try:
                pixels = runner.run_borrowed(rows, row_keys)
            except RecmillError:
                with _naming(self._column):  # which would cost each batch some Python
                    raise
            if pixels is not None:
                return {**batch, self._column: pixels}
        done: dict[str, Processed] = {}
        for name in self._column, *self._others:
            with _naming(name):
                done[name] = runner.run(runner.frames_of(columns[name]), row_keys, keys is not None)
        first = done[self._column]
        for name in self._masks:
            with _naming(name):
                done[name] = self._mask_runner().run(name, columns[name], first, row_keys)
        result = dict(batch)
        for name, processed in done.items():
            result[name] = processed.column()
            if processed.has_fallback:
                result[valid_name(name)] = narrow_flags(
                    name, processed, batch.get(valid_name(name))
                )
        if self._boxes:
            result |= self._boxes.move(columns, first.sizes, runner.outlines(first.sizes, row_keys))
        return result

    def _columns_of(self, batch: Mapping[str, Any]) -> Batch:
        if not isinstance(batch, Mapping):
            raise TypeError(f"a Pipeline takes a dict of columns, not a {type(batch).__name__}")
        columns = {}
        for name in self._names:
            if name not in batch:
                cause = f"the batch has no {name!r}: {near_names(name, map(str, batch))}"
                raise SchemaError(cause, feature=name)
            column = batch[name]
            if isinstance(column, bytes):
                raise SchemaError(
                    f"feature {name!r} is one image, and not a batch; put it in a list",
                    feature=name,
                )
            if isinstance(column, list) and {*map(type, column)} in ({bytes, NoneType}, {NoneType}):
                column = object_array(column)  # missing images, which a fallback takes
            if (
                not isinstance(column, np.ndarray | Ragged | BorrowedRows)
                or column.dtype.kind == "S"
            ):
                column = as_complete_columns({name: column})[name]
            columns[name] = column
            if len(column) != (rows := len(columns[self._column])):
                cause = f"feature {name!r} has {len(column)} rows, and {self._column!r} has {rows}"
                raise SchemaError(cause, feature=name)
        return columns

    def _checked_keys(self, keys: ArrayLike | None, rows: int) -> Keys:
        if keys is None:
            for step in self._steps:
                if step._is_random:
                    raise ArgumentError(
                        f"{step} is random, so use loader.random_map(pipeline, seed=0), "
                        "or pass keys=, one integer for each row"
                    )
            return np.zeros(rows, np.uint64)
        if isinstance(keys, list | tuple) and all(isinstance(key, int) for key in keys):
            keys = np.array([key % 2**64 for key in keys], np.uint64)  # NumPy might choose floats
        given = np.asarray(keys)
        if given.shape != (rows,) or (rows and given.dtype.kind not in "iu"):
            raise ArgumentError(
                f"keys must be {rows} integers, one for each row, not {given.dtype} of shape "
                f"{given.shape}"
            )
        return np.ascontiguousarray(given, np.uint64)


def _mask_runner(runner: Lazy[Runner], decoders: Mapping[str, Decode], fill: int) -> MaskRunner:
    return MaskRunner(runner(), decoders, fill)


@contextlib.contextmanager
def _naming(feature: str) -> Iterator[None]:
    try:
        yield
    except (SchemaError, CorruptRecordError) as error:
        reword(error, f"feature {feature!r}: {error.cause}")
        if isinstance(error, SchemaError):
            error.feature = feature
        raise
