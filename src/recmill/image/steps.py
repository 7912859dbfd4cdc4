"""The steps that fold into the kernel's one pass. Each checks its arguments."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from recmill import settings
from recmill._native import ImageProgram, ResizeMethod, ResizeSides
from recmill.errors import ArgumentError
from recmill.image.step import FLOAT32, Step, checked_number, checked_range, checked_side

Method = Literal["bilinear", "nearest", "bicubic", "lanczos3"]


@dataclass(frozen=True)
class Decode(Step):
    """Decodes JPEG, PNG, GIF, BMP and WebP. It must be the first step, and needs `recmill[image]`.

    Args:
        channels: 1, 3 or 4, whatever the file has.
        strict: A damaged image is a CorruptRecordError. With False, a JPEG that can be read in
            part is a warning.
        values: None gives colours, as uint8. "uint8" or "uint16" gives the stored numbers, such as
            palette indices or depth. "float32" reads TFDS's float images, and gives one channel.
        exif: Whether to turn the image upright, as its EXIF data says.
        fallback: The height and width of a black image that stands in, with a warning, for an empty
            or bad one. The batch then has a boolean column, `name:valid`.

    Raises:
        ArgumentError: `channels` or `values` is another, or `fallback` is not a size.

    Example:
        >>> import io, PIL.Image
        >>> from recmill import image
        >>> PIL.Image.new("RGB", (1, 1), "red").save(file := io.BytesIO(), "PNG")
        >>> image.Pipeline("x", [image.Decode()])({"x": [file.getvalue()]})["x"][0]
        array([[[255,   0,   0]]], dtype=uint8)
    """

    channels: int = 3
    _: KW_ONLY
    strict: bool = True
    values: Literal["uint8", "uint16", "float32"] | None = None
    exif: bool = False
    fallback: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self._set(
            channels=settings.one_of((1, 3, 4), "channels", checked_side("channels", self.channels))
        )
        settings.flag("strict", self.strict)
        settings.flag("exif", self.exif)
        if self.values is not None:
            name = self.values if isinstance(self.values, str) else np.dtype(self.values).name
            self._set(values=settings.one_of(("uint8", "uint16", "float32"), "values", name))
        if self.values == "float32":
            self._set(channels=1)
        if self.fallback is not None:
            if np.shape(self.fallback) != (2,):
                raise ArgumentError(f"fallback must be (height, width), not {self.fallback!r}")
            self._set(fallback=tuple(checked_side("fallback", side) for side in self.fallback))

    def _gives(self) -> np.dtype[Any]:
        return np.dtype(self.values or np.uint8)


@dataclass(frozen=True)
class FromCHW(Step):
    """Reads rows that hold one plane after another: flat, shaped or as bytes. It must be first.

    Args:
        shape: The channels, height and width. For CIFAR, it is (3, 32, 32).

    Raises:
        ArgumentError: `shape` is not three positive numbers.

    Example:
        >>> from recmill import image
        >>> rows = np.zeros((2, 3072), np.uint8)
        >>> image.Pipeline("x", [image.FromCHW((3, 32, 32))])({"x": rows})["x"].shape
        (2, 32, 32, 3)
    """

    shape: tuple[int, int, int]

    def __post_init__(self) -> None:
        if np.shape(self.shape) != (3,):
            raise ArgumentError(f"shape must be (channels, height, width), not {self.shape!r}")
        self._set(shape=tuple(checked_side("shape", side) for side in self.shape))


@dataclass(frozen=True)
class ToCHW(Step):
    """Puts the channels first in the output, as PyTorch wants them.

    Example:
        >>> from recmill import image
        >>> image.Pipeline("x", [image.ToCHW()])({"x": np.zeros((2, 8, 8, 3), np.uint8)})["x"].shape
        (2, 3, 8, 8)
    """


@dataclass(frozen=True)
class Cast(Step):
    """Converts without rescaling, as `tf.saturate_cast` does. Placed first, it takes any numbers.

    Args:
        dtype: "float32", or "uint8", which clips and truncates.

    Raises:
        ArgumentError: `dtype` is another.

    Example:
        >>> from recmill import image
        >>> cast = image.Pipeline("x", [image.Cast("uint8")])
        >>> cast({"x": np.float32([[[-5, 1.9, 300]]])})["x"].ravel()
        array([  0,   1, 255], dtype=uint8)
    """

    dtype: DTypeLike

    def __post_init__(self) -> None:
        name = np.dtype(self.dtype).name
        self._set(dtype=settings.one_of(("float32", "uint8"), "dtype", name))

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.cast(label, self.dtype == "float32")

    def _gives(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)


@dataclass(frozen=True)
class Pad(Step):
    """Adds a margin around the image.

    Args:
        rows: How many to add above and below, or a pair: before, after.
        columns: The same for left and right. None is as `rows`.
        mode: "constant" fills with `value`. "reflect" mirrors the image without repeating its edge.
        value: What "constant" fills with.

    Raises:
        ArgumentError: A margin is negative, or the mode is unknown.

    Example:
        >>> from recmill import image
        >>> pad = image.Pipeline("x", [image.Pad(0, 2, mode="reflect")])
        >>> pad({"x": np.uint8([[[1, 2, 3]]])})["x"].ravel().tolist()
        [3, 2, 1, 2, 3, 2, 1]
    """

    rows: int | tuple[int, int]
    columns: int | tuple[int, int] | None = None
    _: KW_ONLY
    mode: Literal["constant", "reflect"] = "constant"
    value: float = 0

    def __post_init__(self) -> None:
        settings.one_of(("constant", "reflect"), "mode", self.mode)
        checked_number("value", self.value)
        self._margins()

    def _margins(self) -> list[int]:
        margins = []
        columns = self.rows if self.columns is None else self.columns
        for name, given in {"rows": self.rows, "columns": columns}.items():
            pair = given if isinstance(given, tuple | list) and len(given) == 2 else (given, given)
            margins += [checked_side(name, amount, 0) for amount in pair]
        return margins

    def _add_to(self, program: ImageProgram, label: int) -> None:
        top, bottom, left, right = self._margins()
        program.pad(label, top, bottom, left, right, self.mode == "reflect", float(self.value))


@dataclass(frozen=True)
class _Sized(Step):
    height: int
    width: int

    def __post_init__(self) -> None:
        self._set(
            height=checked_side("height", self.height), width=checked_side("width", self.width)
        )

    def _size(self) -> tuple[int, int] | None:
        return self.height, self.width


@dataclass(frozen=True)
class PadTo(_Sized):
    """Pads the image to a size. With `Resize(longer_side=)`, that keeps all of it, undistorted.

    Args:
        height: That of the result. A larger image is a SchemaError, so Resize or crop first.
        width: That of the result.
        align: Where the image goes: "center" or "top_left".
        value: What to fill with.
        allow_larger: Whether a longer side stays as it is, as before a RandomCrop.

    Raises:
        ArgumentError: A size is below 1, or `align` is unknown.

    Example:
        >>> from recmill import image
        >>> pad = image.Pipeline("x", [image.PadTo(1, 5)])
        >>> pad({"x": np.uint8([[[1, 2]]])})["x"].ravel().tolist()
        [0, 1, 2, 0, 0]
    """

    _: KW_ONLY
    align: Literal["center", "top_left"] = "center"
    value: float = 0
    allow_larger: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.one_of(("center", "top_left"), "align", self.align)
        checked_number("value", self.value)
        self._set(allow_larger=settings.flag("allow_larger", self.allow_larger))

    def _add_to(self, program: ImageProgram, label: int) -> None:
        is_centred, value = self.align == "center", float(self.value)
        program.pad_to(label, self.height, self.width, is_centred, self.allow_larger, value)

    def _size(self) -> tuple[int, int] | None:
        return None if self.allow_larger else super()._size()


@dataclass(frozen=True)
class CenterCrop(_Sized):
    """Takes the middle. An odd margin leaves the extra pixel below and to the right.

    Args:
        height: That of the result. A smaller image is a SchemaError, so Pad or Resize first.
        width: That of the result.

    Raises:
        ArgumentError: A size is below 1.

    Example:
        >>> from recmill import image
        >>> crop = image.Pipeline("x", [image.CenterCrop(1, 2)])
        >>> crop({"x": np.uint8([[[1, 2, 3, 4, 5]]])})["x"].ravel().tolist()
        [2, 3]
    """

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.crop(label, self.height, self.width, False)


@dataclass(frozen=True)
class RandomCrop(_Sized):
    """Takes a window at a uniformly random offset, a different one for each row.

    Args:
        height: That of the result. A smaller image is a SchemaError, so Pad or Resize first.
        width: That of the result.

    Raises:
        ArgumentError: A size is below 1.

    Example:
        >>> from recmill import image
        >>> crop = image.Pipeline("x", [image.RandomCrop(24, 24)])
        >>> crop({"x": np.zeros((1, 32, 32, 3), np.uint8)}, keys=[7])["x"].shape
        (1, 24, 24, 3)
    """

    _is_random = True

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.crop(label, self.height, self.width, True)


@dataclass(frozen=True, kw_only=True)
class _Resampling(Step):
    method: Method = "bilinear"
    antialias: bool = False

    def _resize(
        self,
        program: ImageProgram,
        label: int,
        height: int,
        width: int,
        sides: ResizeSides = ResizeSides.BOTH,
    ) -> None:
        method = ResizeMethod[self.method.upper()]
        program.resize(label, height, width, sides, method, bool(self.antialias))

    def _check_resampling(self) -> None:
        settings.one_of(get_args(Method), "method", self.method)
        settings.flag("antialias", self.antialias)

    def _gives(self) -> np.dtype[Any] | None:
        return None if self.method == "nearest" else FLOAT32


@dataclass(frozen=True)
class Resize(_Resampling):
    """Resizes as `tf.image.resize` does.

    Args:
        height: That of the result.
        width: That of the result.
        method: "bilinear", "bicubic" and "lanczos3" give float32. "nearest" keeps the dtype.
        antialias: Whether those that give float32 smooth an image that they shrink.
        shorter_side: In place of `height` and `width`, to keep the aspect ratio.
        longer_side: The same, by the longer side.

    Raises:
        ArgumentError: It has neither a height and a width, nor one of the sides alone.

    Example:
        >>> from recmill import image
        >>> resize = image.Pipeline("x", [image.Resize(1, 4)])
        >>> resize({"x": np.uint8([[[0, 100]]])})["x"].ravel().tolist()
        [0.0, 25.0, 75.0, 100.0]
    """

    height: int | None = None
    width: int | None = None
    _: KW_ONLY
    shorter_side: int | None = None
    longer_side: int | None = None

    def __post_init__(self) -> None:
        self._check_resampling()
        names = "height", "width", "shorter_side", "longer_side"
        sizes = {name: getattr(self, name) for name in names}
        given = {name: checked_side(name, size) for name, size in sizes.items() if size is not None}
        if list(given) not in (["height", "width"], ["shorter_side"], ["longer_side"]):
            raise ArgumentError(
                "Resize takes a height and a width, or shorter_side= or longer_side= alone"
            )
        self._set(**given)

    def _add_to(self, program: ImageProgram, label: int) -> None:
        if size := self._size():
            self._resize(program, label, *size)
        else:
            side = self.shorter_side or self.longer_side or 0
            sides = ResizeSides.SHORTER if self.shorter_side else ResizeSides.LONGER
            self._resize(program, label, side, side, sides)

    def _size(self) -> tuple[int, int] | None:
        return (self.height, self.width) if self.height and self.width else None


@dataclass(frozen=True)
class RandomResizedCrop(_Sized, _Resampling):
    """Resizes a window of random area, shape and place.

    Args:
        height: That of the result.
        width: That of the result.
        method: "bilinear", "bicubic" and "lanczos3" give float32. "nearest" keeps the dtype.
        antialias: Whether those that give float32 smooth a window that they shrink.
        area: The least and the most of the image that the window covers, from 0 to 1.
        ratio: The bounds of the window's width over its height.
        sampler: "tensorflow" draws the window as `tf.image.sample_distorted_bounding_box` does, and
            "torchvision" as its RandomResizedCrop does.

    Raises:
        ArgumentError: A size is below 1, or `area` or `ratio` is not a lower and an upper bound.

    Example:
        >>> from recmill import image
        >>> crop = image.Pipeline("x", [image.RandomResizedCrop(16, 16, area=(0.5, 1))])
        >>> crop({"x": np.zeros((1, 30, 40, 3), np.uint8)}, keys=[7])["x"].shape
        (1, 16, 16, 3)
    """

    _: KW_ONLY
    area: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    sampler: Literal["tensorflow", "torchvision"] = "tensorflow"
    _is_random = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_resampling()
        area, ratio = (
            checked_range("area", self.area, 0, 1),
            checked_range("ratio", self.ratio, 0.001, 1000),
        )
        self._set(area=area, ratio=ratio)
        settings.one_of(("tensorflow", "torchvision"), "sampler", self.sampler)

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.crop_any_shape(label, *self.area, *self.ratio, self.sampler == "torchvision")
        self._resize(program, label, self.height, self.width)


@dataclass(frozen=True, kw_only=True)
class RandomFlip(Step):
    """Mirrors some of the images, left to right.

    Args:
        probability: The chance that an image is mirrored.
        vertical: Whether to mirror top to bottom instead.

    Raises:
        ArgumentError: `probability` is outside 0 to 1.

    Example:
        >>> from recmill import image
        >>> flip = image.Pipeline("x", [image.RandomFlip(probability=1)])
        >>> flip({"x": np.uint8([[[1, 2, 3]]])}, keys=[7])["x"].ravel().tolist()
        [3, 2, 1]
    """

    probability: float = 0.5
    vertical: bool = False
    _is_random = True

    def __post_init__(self) -> None:
        self._set(probability=checked_number("probability", self.probability, 0, 1))
        settings.flag("vertical", self.vertical)

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.flip(label, bool(self.vertical), self.probability)


@dataclass(frozen=True)
class RandomBrightness(Step):
    """Adds one random number to all of an image.

    Args:
        max_delta: The number is uniform within ±`max_delta`. As in tf.image, uint8 counts as 0 to 1
            and is clipped. So 0.25 on uint8 is about 63 after `Cast("float32")`.

    Raises:
        ArgumentError: `max_delta` is negative.

    Example:
        >>> from recmill import image
        >>> brighten = image.Pipeline("x", [image.RandomBrightness(0.25)])
        >>> brighten({"x": np.uint8([[[100, 110]]])}, keys=[7])["x"].ravel().tolist()
        [113, 123]
    """

    max_delta: float
    _is_random = _scales_by_dtype = True

    def __post_init__(self) -> None:
        self._set(max_delta=checked_number("max_delta", self.max_delta, 0))

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.brightness(label, self.max_delta)


@dataclass(frozen=True)
class RandomContrast(Step):
    """Scales each channel about its mean, by a uniformly random factor.

    Args:
        lower: The least factor.
        upper: The greatest factor.

    Raises:
        ArgumentError: `lower` is negative, or above `upper`.

    Example:
        >>> from recmill import image
        >>> contrast = image.Pipeline("x", [image.RandomContrast(0.5, 1.5)])
        >>> contrast({"x": np.uint8([[[50, 150]]])}, keys=[7])["x"].ravel().tolist()
        [61, 139]
    """

    lower: float
    upper: float
    _is_random = _scales_by_dtype = True

    def __post_init__(self) -> None:
        lower = checked_number("lower", self.lower, 0)
        self._set(lower=lower, upper=checked_number("upper", self.upper, lower))

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.contrast(label, self.lower, self.upper)


@dataclass(frozen=True)
class Standardize(Step):
    """Gives each image mean 0 and variance 1, as `tf.image.per_image_standardization` does.

    The result is float32.

    Example:
        >>> from recmill import image
        >>> image.Pipeline("x", [image.Standardize()])({"x": np.uint8([[[10, 18]]])})["x"].ravel()
        array([-1.,  1.], dtype=float32)
    """

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.standardize(label)

    def _gives(self) -> np.dtype[Any]:
        return FLOAT32


@dataclass(frozen=True)
class Normalize(Step):
    """Gives `(x - mean) / std` as float32. uint8 is not rescaled first.

    Args:
        mean: One number, or one for each channel.
        std: One number, or one for each channel.

    Raises:
        ArgumentError: A number is not finite, or `std` has a 0.

    Example:
        >>> from recmill import image
        >>> rescale = image.Pipeline("x", [image.Normalize(0, 255)])
        >>> rescale({"x": np.uint8([[[0, 255]]])})["x"].ravel()
        array([0., 1.], dtype=float32)
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            values = np.ravel(getattr(self, name)).tolist()
            if not values or (name == "std" and 0 in values):
                raise ArgumentError(f"{name} cannot be {getattr(self, name)!r}")
            self._set(**{name: tuple(checked_number(name, value) for value in values)})

    def _add_to(self, program: ImageProgram, label: int) -> None:
        program.normalize(label, np.ravel(self.mean).tolist(), np.ravel(self.std).tolist())

    def _gives(self) -> np.dtype[Any]:
        return FLOAT32
