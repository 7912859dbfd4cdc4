from collections.abc import Callable, Mapping, Sequence
import enum
from typing import Annotated, Any

import numpy
import numpy.typing
from numpy.typing import NDArray


class Fault(Exception):
    """Bad data. The args are problem, row, key, expected and found."""

def time_kernels(is_on: bool) -> None: ...

def kernel_ns(this_thread: bool = False) -> int:
    """The CPU time of kernels without the GIL, while they were timed."""

def slice_columns(batch: dict[str, Any], start: int, stop: int) -> dict[str, Any]:
    """A dict of `column[start:stop]` for each column."""

def measure_columns(batch: dict[str, Any]) -> tuple[int, list]:
    """
    The bytes in int64 and float32 arrays and ShortStrings, and the other columns.
    """

class Spans:
    """Byte strings that are not Python objects yet."""

    @staticmethod
    def from_objects(objects: object) -> Spans:
        """Views of bytes-like objects, or of text as UTF-8."""

    @staticmethod
    def from_rows(buffer: object, rows: int) -> Spans:
        """A contiguous buffer in equal parts."""

    @staticmethod
    def concat(parts: Sequence[Spans]) -> Spans: ...

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def take(self, rows: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> Spans: ...

    def slice(self, start: int, stop: int) -> Spans: ...

    def sizes(self) -> numpy.typing.NDArray[numpy.int64]: ...

    def join(self) -> numpy.typing.NDArray[numpy.uint8]:
        """The items back to back."""

    def join_column(self, size: int | None = None) -> numpy.typing.NDArray[numpy.uint8]:
        """The same, for a batch. With `size`, all must have that many bytes."""

    def frames(self) -> numpy.typing.NDArray[numpy.uint8]:
        """The items as a TFRecord file; no copy if they already lie so."""

    def to_list(self) -> list[bytes]: ...

    def to_object_array(self, text: bool = False) -> NDArray[numpy.object_]: ...

class ShortStrings:
    """Only `slice_columns` makes objects of them."""

def string_array(items: list[object]) -> NDArray[numpy.object_] | None:
    """
    The items as an array of objects, or None unless each is exactly bytes or str.
    """

def allocate(size: int) -> numpy.typing.NDArray[numpy.uint8]:
    """Uninitialised bytes from the pool."""

def allocate_view(size: int) -> memoryview:
    """The same, as a memoryview."""

def read_into(descriptor: int, start: int, buffer: object, size: int, modified_ns: int) -> None:
    """Fills the buffer from a file, which must still be of this version."""

def reserve_at_end(descriptor: int, size: int) -> None:
    """Prepares a write to the file's end. The file's size stays."""

def crc32c(buffer: object, crc: int = 0) -> int: ...

def crc32c_paths() -> list[str]: ...

def use_crc32c_path(name: str) -> None: ...

def header_length(buffer: object) -> int | None:
    """The payload length, if the bytes start with a sound header."""

def scan(buffer: object, base: int, max_length: int) -> tuple[Spans, numpy.typing.NDArray[numpy.int64], int, int, str]:
    """
    Returns the leading sound records, their offsets, the bytes consumed, the next frame's length and its problem.
    """

def salvage(buffer: object, base: int, to_come: int, in_step: bool, max_length: int) -> tuple[Spans, numpy.typing.NDArray[numpy.int64], int, int, bool]:
    """
    Returns all sound records, their offsets, the bytes consumed, the bytes wanted and in_step.
    """

def check_frames(buffer: object, slot_sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], padded: bool) -> Spans: ...

def parse_idx(text: object) -> numpy.typing.NDArray[numpy.int64] | None: ...

class FileSet:
    def __init__(self, versions: Sequence[tuple[bytes, int, int | None]], read_around: bool) -> None:
        """
        Each version is a path, a size and a modification time in ns, or None for any.
        """

    def read(self, files: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], starts: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> numpy.typing.NDArray[numpy.uint8]: ...

    def read_records(self, firsts: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], offsets: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], records: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], padded: bool) -> Spans:
        """Looks records up in a joined index, reads them and checks them."""

class RangeScanner:
    def __init__(self, version: tuple[bytes, int, int | None], end: int, max_length: int) -> None: ...

    def scan(self, start: int, stop: int, capacity: int, is_at_frame: bool) -> tuple[Spans, numpy.typing.NDArray[numpy.int64], int, int, int]:
        """
        Returns the records, their offsets, their start and end, and the largest frame's size.
        """

    def skim(self, start: int, most: int) -> list[int]:
        """
        Returns the offsets of the next frames whose headers are cached and sound, and their end.
        """

class Kind(enum.Enum):
    NONE = 0

    BYTES = 1

    FLOAT = 2

    INT64 = 3

class Decoder:
    def __init__(self, columns: Sequence[tuple[str, bool, Kind, bool, int, Sequence[bytes] | None]], closed: bool, casts: Sequence[int] = ()) -> None:
        """
        Each column is (key, in_lists, kind, fixed, count, fill). `casts` numbers those that take both numeric kinds.
        """

    def decode(self, records: Spans) -> list:
        """Returns (values, splits, steps, missing) for each column."""

    def decode_named(self, records: Spans, names: dict[str, Any], packed: Mapping[int, bool]) -> tuple[dict[str, Any], dict[int, Any]]:
        """
        Returns the values by name, and (splits, steps, missing) by the number of each column that has any. Those that `packed` numbers, each with whether it is text, may come as ShortStrings.
        """

def stack_tensors(messages: Spans, dtype: int, shape: Sequence[int] | None, max_bytes: int) -> tuple[int, list[int], object]:
    """
    Returns the dtype code, the shape and the elements of tensors that agree in both.
    """

def read_row(record: object, max_features: int) -> tuple:
    """
    Returns the features and the feature lists; a Feature with no kind is None.
    """

def varint_paths() -> list[str]: ...

def use_varint_path(name: str) -> None: ...

class FeatureFacts:
    @property
    def key(self) -> str: ...

    @property
    def in_lists(self) -> bool: ...

    @property
    def kind(self) -> Kind: ...

    @property
    def records(self) -> int: ...

    @property
    def fewest(self) -> int: ...

    @property
    def most(self) -> int: ...

    @property
    def tensor(self) -> tuple[int, list[int] | None] | None: ...

class Survey:
    """Not for use by two threads at once."""

    def __init__(self, max_features: int, wanted: Sequence[str] | None, ignored: Sequence[str] = ()) -> None: ...

    def add(self, records: Spans) -> None: ...

    @property
    def records(self) -> int: ...

    def facts(self) -> list[FeatureFacts]: ...

class Encoder:
    """Add all columns, then encode from any number of threads."""

    def __init__(self) -> None: ...

    def add(self, key: str, kind: Kind, values: object, width: int, splits: object | None, steps: object | None, present: object | None, prefix: object | None) -> None: ...

    def encode(self, start: int, stop: int) -> Spans: ...

class Action(enum.Enum):
    KEEP = 0

    DROP = 1

    DROP_FEATURE = 2

    DROP_LIST = 3

    RENAME = 4

    REFUSE = 5

class Splicer:
    def __init__(self, rules: Sequence[tuple[str, Action, str]], drop_others: bool = False) -> None:
        """Each rule is (key, action, new key)."""

    def splice(self, records: Spans, additions: Spans | None = None) -> tuple[Spans, list[int]]:
        """Returns the new records, and how many entries each rule met."""

class DecodedBlocks:
    """Deflate blocks whose matches are not yet copied."""

def decode_ahead(data: object) -> DecodedBlocks | None:
    """The blocks that seem to lie in a stretch from the middle of a stream."""

class Inflater:
    """Of bare deflate data. For one thread at a time."""

    def __init__(self, lists_matches: bool) -> None: ...

    def inflate(self, data: object, wanted: int, ahead: DecodedBlocks | None = None) -> tuple[tuple[memoryview, numpy.typing.NDArray[numpy.int64] | None], int]:
        """
        Bytes and their matches, and how much data it used. Too few if it cannot go on. `ahead` must come from bytes that end as `data` does.
        """

    def pass_over(self, inflated: object) -> None:
        """Goes on as if it had been fed whole blocks that hold these bytes."""

    @property
    def is_damaged(self) -> bool: ...

    @property
    def has_ended(self) -> bool: ...

    @property
    def is_between_blocks(self) -> bool: ...

    @property
    def flushed_at(self) -> int: ...

def find_flush_end(data: object) -> int:
    """Where the first flush marker ends, or 0."""

def inflate_alone(data: object, most: int, lists_matches: bool) -> tuple[memoryview, numpy.typing.NDArray[numpy.int64] | None] | None:
    """
    As `Inflater.inflate`, if the data is whole blocks that refer to nothing before.
    """

class Hints:
    """Where the matches in some frames are likely to be."""

    def __init__(self, records: Spans, offsets: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], pieces: Sequence[tuple[int, Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]]]) -> None:
        """For records that are written as they were."""

def splice_with_hints(splicer: Splicer, records: Spans, additions: Spans | None, offsets: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], pieces: Sequence[tuple[int, Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]]]) -> tuple[Spans, Hints]: ...

def deflate_hinted(block: object, hints: Sequence[tuple[Hints, int]], sample_bytes: int) -> tuple[numpy.typing.NDArray[numpy.uint8], int, int, int] | None:
    """
    The data, and a sample's start, stop and deflated size. None if too few hints are right.
    """

class RowEncoder:
    """Only `try_add` may run beside another call."""

    def __init__(self, simplify: Callable, tries_dicts: bool = False) -> None: ...

    def add(self, row: dict) -> int:
        """Encodes a row. Returns the bytes held."""

    def add_record(self, record: object) -> int:
        """Copies a record. Returns the bytes held."""

    def try_add(self, arg: object | None, /) -> bool:
        """
        Adds bytes, or a dict of known keys and plain scalars, if under `try_limit` bytes are then held.
        """

    @property
    def try_limit(self) -> int: ...

    @try_limit.setter
    def try_limit(self, arg: int, /) -> None: ...

    def take(self) -> Spans:
        """Hands over the records held."""

    def mixed_keys(self) -> list[str]:
        """The features written so far with more than one kind."""

def count_up(start: int, stop: int) -> numpy.typing.NDArray[numpy.int64]:
    """As `np.arange`, which costs far more when the cache is cold."""

def permute(positions: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], size: int, key: int) -> numpy.typing.NDArray[numpy.int64]: ...

def derive_key(key: int, index: int) -> int: ...

def derive_keys(key: int, positions: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> numpy.typing.NDArray[numpy.uint64]: ...

def gather_rows(table: object, row_size: int, rows: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> numpy.typing.NDArray[numpy.uint8]: ...

def pack_items(tables: list, item_size: int, length: int, counts: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], sources: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], starts: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> numpy.typing.NDArray[numpy.uint8]: ...

def number_pieces(length: int, counts: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> tuple[numpy.typing.NDArray[numpy.uint8], numpy.typing.NDArray[numpy.uint8]]: ...

def first_fit(sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], length: int, group: int) -> numpy.typing.NDArray[numpy.int64]: ...

class ResizeMethod(enum.Enum):
    NEAREST = 0

    BILINEAR = 1

    BICUBIC = 2

    LANCZOS3 = 3

class ResizeSides(enum.Enum):
    BOTH = 0

    SHORTER = 1

    LONGER = 2

class ImageProgram:
    """Image steps. A Fault carries its step's label."""

    def __init__(self, max_pixels: int) -> None: ...

    def cast(self, label: int, to_float: bool) -> None: ...

    def pad(self, label: int, top: int, bottom: int, left: int, right: int, reflect: bool, value: float) -> None: ...

    def pad_to(self, label: int, height: int, width: int, is_centred: bool, allows_larger: bool, value: float) -> None: ...

    def crop(self, label: int, height: int, width: int, is_random: bool) -> None: ...

    def crop_any_shape(self, label: int, least_area: float, most_area: float, least_ratio: float, most_ratio: float, as_torchvision: bool) -> None: ...

    def resize(self, label: int, height: int, width: int, sides: ResizeSides, method: ResizeMethod, antialias: bool) -> None: ...

    def flip(self, label: int, vertical: bool, probability: float) -> None: ...

    def brightness(self, label: int, max_delta: float) -> None: ...

    def contrast(self, label: int, lower: float, upper: float) -> None: ...

    def standardize(self, label: int) -> None: ...

    def normalize(self, label: int, mean: Sequence[float], deviation: Sequence[float]) -> None: ...

    def run(self, images: Spans, shape: Sequence[int], is_float: bool, from_planes: bool, keys: Annotated[NDArray[numpy.uint64], dict(shape=(None,), order='C', device='cpu', writable=False)], out: Annotated[NDArray, dict(shape=(None, None, None, None), order='C', device='cpu')], to_planes: bool) -> None: ...

    def run_jpegs(self, files: Spans, rows: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], channels: int, only_upright: bool, keys: Annotated[NDArray[numpy.uint64], dict(shape=(None,), order='C', device='cpu', writable=False)], sizes: Annotated[NDArray[numpy.int64], dict(shape=(None, 4), order='C', device='cpu')], out: Annotated[NDArray, dict(shape=(None, None, None, None), order='C', device='cpu')] | None, to_floats: bool, to_planes: bool) -> tuple[list[int], dict[int, numpy.typing.NDArray[numpy.uint8]]]: ...

    def part(self, first: int, stop: int) -> ImageProgram: ...

    def for_masks(self) -> ImageProgram: ...

    def trace(self, sizes: Annotated[NDArray[numpy.int64], dict(shape=(None,), order='C', device='cpu', writable=False)], keys: Annotated[NDArray[numpy.uint64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> numpy.typing.NDArray[numpy.float64]:
        """
        For each height and width: size, scale, offset, start and end along y, then x.
        """

def jpeg_is_complete(data: object) -> bool | None:
    """
    Whether the scan is whole, leftovers aside. None for a kind that the kernel leaves.
    """

def exif_orientation(exif: object) -> int: ...

def first_equal(spans: Spans) -> numpy.typing.NDArray[numpy.int64]: ...

def convert_channels(pixels: Annotated[NDArray[numpy.uint8], dict(shape=(None, None, None), order='C', device='cpu', writable=False)], channels: int) -> numpy.typing.NDArray[numpy.uint8]: ...

def scale_saturation(stack: Annotated[NDArray, dict(shape=(None, None, None, None), order='C', device='cpu')], factors: Annotated[NDArray[numpy.float64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> None: ...

def turn_hue(stack: Annotated[NDArray, dict(shape=(None, None, None, None), order='C', device='cpu')], deltas: Annotated[NDArray[numpy.float64], dict(shape=(None,), order='C', device='cpu', writable=False)]) -> None: ...

def pixel_paths() -> list[str]: ...

def use_pixel_path(name: str) -> None: ...
