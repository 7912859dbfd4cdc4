"""A loader as a Keras PyDataset."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from recmill import settings
from recmill.codec.columns import feature_error, holds_arrays
from recmill.codec.ragged import Ragged
from recmill.codec.schema import as_text_name
from recmill.errors import ArgumentError, SchemaError, near_names, warn
from recmill.interop.batches import as_loader, map_columns
from recmill.interop.callers import calling_module, find_caller
from recmill.loader.blend.plan import ENDLESS
from recmill.loader.feed import Feed
from recmill.loader.in_order import MOST_PASSED
from recmill.loader.loader import Loader
from recmill.loader.plan import VALID

keras = settings.require("keras", "to_keras")

Choice: TypeAlias = str | Sequence[str] | Mapping[str, str] | Callable[[Any], Any]

_JUMPS_BEFORE_WARNING = 4


class _IfPresent(str):
    """A default column, which data need not have."""


_IMAGE, _LABEL = _IfPresent("image"), _IfPresent("label")


class KerasBatches(keras.utils.PyDataset):  # type: ignore[name-defined,misc]
    """What `to_keras` returns: a `PyDataset`.

    Item i is batch i of the current `epoch`, in whatever order Keras asks.
    """

    def __init__(
        self, feed: Feed, x: Choice, y: Choice | None, weight: Choice | None, epoch: int
    ) -> None:
        super().__init__()
        self._feed = feed
        self._repeats, self._steps = feed.repeats, feed.count_steps()
        self._x, self._y, self._weight = x, y, weight
        self._has_lanes = feed.has_lanes and feed.is_streamed()
        self._has_windows = any(source.jumps_are_slow() for source in feed.sources)
        self._previous, self._jumps = -1, 0
        self._has_ended = False
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the items come from."""
        self.epoch = settings.at_least(0, "epoch", epoch)
        self._has_begun = False
        self._read: set[int] = set()

    @property
    def num_batches(self) -> int | None:
        """None for an endless `repeat()`."""
        return None if self._repeats is None else self._steps * self._repeats

    def __len__(self) -> int:
        if self.num_batches is None:
            raise TypeError("an endless repeat() has no length")
        return self.num_batches

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index, count = operator.index(index), self.num_batches
        if index < -(count or 0) or (count is not None and index >= count):
            raise IndexError(
                f"there is no batch {index} among {'endless ones' if count is None else count}"
            )
        if count:
            index %= count
            self._read.add(index)
        self._warn_if_jumping(index)
        return self._arrange(self._feed.batch_at(self.epoch, index))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Keras 2 probes its input here, and would then only say that it has no adapter."""
            if calling_module().startswith("tf_keras."):
                raise ArgumentError(
                    "to_keras needs Keras 3, and this model is from tf_keras, which is Keras 2; "
                    'give it interop.to_tf(loader.map(lambda b: (b["image"], b["label"])))'
                )
            return object.__getattribute__(self, name)

    def on_epoch_begin(self) -> None:
        """Called by Keras."""
        self._has_begun = True

    def on_epoch_end(self) -> None:
        """Moves to the next epoch, if one has run. An endless loader counts on by index."""
        # The first call is the one before training, whoever makes it, unless all was read.
        has_run = (self._has_begun and self._has_ended) or len(self._read) == self.num_batches
        self._has_ended = True
        self.set_epoch(self.epoch + bool(self._repeats and has_run and not _is_keras_resetting()))

    def _warn_if_jumping(self, index: int) -> None:
        reach = max(self.workers, MOST_PASSED) if self._has_lanes else self.workers
        # An epoch starts from 0 or, with `steps_per_epoch`, goes on from the last.
        is_jump = index >= reach and abs(index - self._previous) > reach
        self._previous, self._jumps = index, self._jumps + is_jump
        if self._has_lanes and self.use_multiprocessing and self.workers > 1:
            raise ArgumentError(
                "each of Keras's processes would read all of this rank's lanes; leave "
                "use_multiprocessing off"
            )
        if self._has_lanes and self._jumps >= _JUMPS_BEFORE_WARNING * self.workers:
            self._jumps = 0
            raise ArgumentError(
                "Keras is reading batches out of order, so every lane would start again for each; "
                "pass shuffle=False to fit, and shuffle the dataset"
            )
        if self._has_windows and self._jumps >= _JUMPS_BEFORE_WARNING * self.workers:
            self._has_windows = False
            warn(
                "Keras is reading batches out of order, so the windowed shuffle loads a whole "
                "window for each; pass shuffle=False to fit"
            )

    def _arrange(self, batch: Any) -> tuple[Any, ...]:
        is_dict = isinstance(batch, Mapping)
        is_unnamed = all(isinstance(each, _IfPresent) for each in (self._x, self._y))
        if is_unnamed and self._weight is None and isinstance(batch, tuple):
            return self._check_tuple(batch)
        inputs = _pick("x", self._x, batch)
        is_optional = isinstance(self._y, _IfPresent) and self._weight is None
        if self._y is None or (is_optional and not (is_dict and self._y in batch)):
            return (inputs,)
        targets = _pick("y", self._y, batch)
        weight = None if self._weight is None else _pick("sample_weight", self._weight, batch)
        if is_dict and VALID in batch:
            valid = np.asarray(batch[VALID], np.float32)
            weight = (
                valid
                if weight is None
                else map_columns(lambda _, w: (np.asarray(w, np.float32).T * valid).T, weight)
            )
        else:
            self._refuse_padding()
        return (inputs, targets) if weight is None else (inputs, targets, weight)

    def _check_tuple(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        """A map has arranged the batch as Keras wants it."""
        if not 1 <= len(batch) <= 3:
            raise ArgumentError(
                f"a map made the batch a tuple of {len(batch)}, and Keras takes (x,), (x, y) or "
                "(x, y, sample_weight); return one of those, or give x and y functions"
            )
        if len(batch) == 2:
            self._refuse_padding()
        return tuple(map_columns(_for_keras, batch))

    def _refuse_padding(self) -> None:
        if self._feed.share and self._feed.share.pad:
            raise feature_error(
                VALID, "was dropped by a map, so padding would count as data; keep it in the batch"
            )


def _is_keras_resetting() -> bool:
    """Whether `on_epoch_end` is Keras's call before training.

    Keras may first begin an epoch and read batches to build the model. For a short epoch, only
    the caller tells that from a real one. If Keras renames it, the worst is that one epoch's
    order is passed over: every epoch is still whole, and shuffled anew.
    """
    return find_caller("", "EpochIterator.reset") is not None


def _pick(argument: str, choice: Choice, batch: Any) -> Any:
    if callable(choice):
        return map_columns(_for_keras, choice(batch), argument)
    if isinstance(choice, Mapping):
        return {key: _pick(argument, each, batch) for key, each in choice.items()}
    choice = as_text_name(choice)
    if not isinstance(choice, str):
        return tuple(_pick(argument, each, batch) for each in choice)
    if not isinstance(batch, Mapping):
        raise ArgumentError(
            f"{argument}={choice!r} names a column, but a map made the batch a "
            f"{type(batch).__name__}; return a dict there, or give {argument} a function"
        )
    if choice not in batch:
        raise SchemaError(
            f"{argument} names {choice!r}, which the batch lacks: {near_names(choice, batch)}",
            feature=choice,
        )
    return map_columns(_for_keras, batch[choice], choice)


def _for_keras(name: str, column: Any) -> Any:
    if isinstance(column, Ragged):
        raise feature_error(
            name,
            "has rows of unequal length; pad it in a map or a function, with "
            "batch[name].to_padded(length=...)",
        )
    if not isinstance(column, np.ndarray) or column.dtype != object:
        return column
    if holds_arrays(column):
        raise feature_error(
            name, "holds arrays of any shape; resize them, or give its Tensor a shape"
        )
    if keras.backend.backend() != "tensorflow":
        raise feature_error(
            name, "holds bytes or text, which only Keras on TensorFlow takes; convert it in a map"
        )
    tf = settings.require("tensorflow", "to_keras")
    return tf.constant(column, tf.string)


def to_keras(
    loader: Loader,
    x: Choice = _IMAGE,
    y: Choice | None = _LABEL,
    sample_weight: Choice | None = None,
    initial_epoch: int = 0,
) -> KerasBatches:
    """The loader's batches for Keras's `fit`, `evaluate` and `predict`, on any backend.

    Each pass moves to the next epoch, so give `validation_data` a `to_keras` of its own.

    Args:
        loader: A Loader, from `Dataset.batch` or `mix`.
        x: The inputs: a column's name, a list of names, a dict of the model's inputs and their
            columns, or a function of the batch. With neither `x` nor `y`, a batch that a `map` has
            made a tuple, such as `(x, y)`, is passed on as it is.
        y: The targets, in the same forms, or None. By default "label", if the batch has it.
        sample_weight: The weights, in the same forms. A `_valid` column multiplies them.
        initial_epoch: To resume, give it here as to `fit`. 0 is the loader's own epoch.

    Returns:
        A `keras.utils.PyDataset`, whose items are `(x,)`, `(x, y)` or `(x, y, sample_weight)`.

    Raises:
        ArgumentError: There is a `sample_weight`, but `y` is None.
        SchemaError: A batch lacks a column, or has one that Keras cannot take, such as a Ragged.

    Example:
        >>> import keras
        >>> from recmill import interop
        >>> loader = rm.from_arrays({"x": np.ones((8, 3)), "label": np.ones(8)}).batch(4)
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> model.compile(loss="mse")
        >>> model.fit(interop.to_keras(loader, x="x", y="label"), epochs=2, verbose=0).epoch
        [0, 1]
    """
    feed = Feed(as_loader(loader))
    for argument, choice in {"x": x, "y": y, "sample_weight": sample_weight}.items():
        is_absent = choice is None and argument != "x"
        is_named = isinstance(choice, str | bytes | list | tuple | Mapping)
        if not (is_absent or is_named or callable(choice)):
            raise TypeError(
                f"{argument} must be a column, a list or dict of columns or a function, not "
                f"{choice!r:.60}"
            )
    if y is None and sample_weight is not None:
        raise ArgumentError("sample_weight needs y")
    epoch = settings.at_least(0, "initial_epoch", initial_epoch) or loader.epoch
    if feed.count_steps() == ENDLESS and (epoch or feed.starts_midway):
        raise ArgumentError(
            "Keras resumes by whole epochs, and an endless blend has none, so it would start "
            "over; give blend until=, the batches in an epoch"
        )
    if feed.starts_midway:
        warn(f"Keras resumes by whole epochs, so epoch {epoch} starts at its first batch")
    return KerasBatches(feed, x, y, sample_weight, epoch)
