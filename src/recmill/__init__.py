"""Write, merge, edit, mix and load TFRecord files, fast and without TensorFlow.

Start with `write` and `open`. `recmill.image` augments images, and `recmill.interop` feeds Keras,
PyTorch, JAX, tf.data, Arrow and Ray Data.

Every example in these docstrings runs in an empty folder, after the two imports below. In any
call, an argument of the wrong type is a TypeError, and one of a bad value an ArgumentError.

Example:
    >>> import numpy as np
    >>> import recmill as rm
    >>> rm.write("a.tfrecord", {"x": np.arange(4)}).records
    4
    >>> [batch["x"] for batch in rm.open("a.tfrecord").batch(2)]
    [array([0, 1]), array([2, 3])]
"""

import importlib
from typing import TYPE_CHECKING

from recmill import threads as threads  # now, so that its exit hook runs after those of users
from recmill.codec.ragged import Ragged
from recmill.codec.schema import Fixed, Raw, Sequence, Tensor, VarLen
from recmill.errors import (
    ArgumentError,
    CorruptRecordError,
    RecmillError,
    RecmillWarning,
    SchemaError,
)
from recmill.moved import register_moved_modules

if TYPE_CHECKING:
    from recmill import image as image
    from recmill import interop as interop
    from recmill.blending import blend
    from recmill.dataset import Dataset, concat, from_arrays, from_fixed_length, interleave, open
    from recmill.formats.convert import convert
    from recmill.jobs.add_field import add_field
    from recmill.jobs.build import build
    from recmill.jobs.edit import edit
    from recmill.jobs.manifest import manifest
    from recmill.jobs.merge import merge
    from recmill.jobs.repair import repair
    from recmill.jobs.shuffle import shuffle
    from recmill.jobs.split import split
    from recmill.jobs.verify import verify
    from recmill.jobs.write import write
    from recmill.jobs.writer import TFRecordCompressionType, TFRecordOptions, TFRecordWriter
    from recmill.loader.loader import Loader
    from recmill.mixing import mix
    from recmill.records import decode_example, decode_examples, encode_example, read_records
    from recmill.storage.transaction import Result
    from recmill.summaries.diff.job import diff
    from recmill.summaries.stats.job import stats
    from recmill.tfds import open_tfds, tfds_info

__version__ = "0.2.0"

# Imported on first use, to keep `import recmill` quick.
_JOBS = ("add_field", "build", "edit", "merge", "repair", "shuffle", "split", "verify", "write")
_MODULES = {
    "blending": ("blend",),
    "dataset": ("Dataset", "concat", "from_arrays", "from_fixed_length", "interleave", "open"),
    "formats.convert": ("convert",),
    "jobs.manifest": ("manifest",),
    "jobs.writer": ("TFRecordCompressionType", "TFRecordOptions", "TFRecordWriter"),
    "loader.loader": ("Loader",),
    "mixing": ("mix",),
    "records": ("decode_example", "decode_examples", "encode_example", "read_records"),
    "storage.transaction": ("Result",),
    "summaries.diff.job": ("diff",),
    "summaries.stats.job": ("stats",),
    "tfds": ("open_tfds", "tfds_info"),
}
_LAZY = {name: f"jobs.{name}" for name in _JOBS}
_LAZY |= {name: module for module, names in _MODULES.items() for name in names}

register_moved_modules()


def __getattr__(name: str) -> object:
    if name in _LAZY:
        globals()[name] = getattr(importlib.import_module(f"recmill.{_LAZY[name]}"), name)
        return globals()[name]
    if name in ("image", "interop"):
        return importlib.import_module(f"recmill.{name}")
    raise AttributeError(f"module 'recmill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "image", "interop", "__version__"]


__all__ = [
    "ArgumentError",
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
    "TFRecordCompressionType",
    "TFRecordOptions",
    "TFRecordWriter",
    "Tensor",
    "VarLen",
    "add_field",
    "blend",
    "build",
    "concat",
    "convert",
    "decode_example",
    "decode_examples",
    "diff",
    "edit",
    "encode_example",
    "from_arrays",
    "from_fixed_length",
    "interleave",
    "manifest",
    "merge",
    "mix",
    "open",
    "open_tfds",
    "read_records",
    "repair",
    "shuffle",
    "split",
    "stats",
    "tfds_info",
    "verify",
    "write",
]
