"""Write, merge, edit, mix and load TFRecord files, fast and without TensorFlow."""

import importlib
from typing import TYPE_CHECKING

from recmill.codec.decode import decode_example
from recmill.codec.encode import encode_example
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Fixed, Raw, Sequence, Tensor, VarLen
from recmill.data.create import (
    concat,
    from_arrays,
    from_fixed_length,
    interleave,
    open,
    read_records,
)
from recmill.data.dataset import Dataset
from recmill.data.loader import Loader
from recmill.data.mix import mix
from recmill.errors import CorruptRecordError, RecmillError, RecmillWarning, SchemaError
from recmill.jobs.add_field import add_field
from recmill.jobs.merge import merge
from recmill.jobs.publication import Result
from recmill.jobs.write import write
from recmill.jobs.writer import TFRecordOptions, TFRecordWriter

if TYPE_CHECKING:
    from recmill import image as image
    from recmill import interop as interop
    from recmill.jobs.build import build
    from recmill.jobs.convert import convert
    from recmill.jobs.edit import edit
    from recmill.jobs.repair import repair
    from recmill.jobs.shuffle import shuffle
    from recmill.jobs.split import split
    from recmill.jobs.stats import stats
    from recmill.jobs.verify import verify

__version__ = "0.1.0"

# Imported on first use, to keep `import recmill` quick.
_JOBS = ("build", "convert", "edit", "repair", "shuffle", "split", "stats", "verify")


def __getattr__(name: str) -> object:
    if name in _JOBS:
        return getattr(importlib.import_module(f"recmill.jobs.{name}"), name)
    if name in ("image", "interop"):
        return importlib.import_module(f"recmill.{name}")
    raise AttributeError(f"module 'recmill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "image", "interop", "__version__"]


__all__ = [
    "CorruptRecordError",
    "Dataset",
    "Fixed",
    "Loader",
    "Ragged",
    "Raw",
    "RecmillError",
    "RecmillWarning",
    "Result",
    "SchemaError",
    "Sequence",
    "TFRecordOptions",
    "TFRecordWriter",
    "Tensor",
    "VarLen",
    "add_field",
    "build",
    "concat",
    "convert",
    "decode_example",
    "edit",
    "encode_example",
    "from_arrays",
    "from_fixed_length",
    "interleave",
    "merge",
    "mix",
    "open",
    "read_records",
    "repair",
    "shuffle",
    "split",
    "stats",
    "verify",
    "write",
]
