"""Columns as PyTorch tensors."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import settings
from recmill.codec.columns import holds_arrays
from recmill.codec.ragged import Ragged
from recmill.interop.batches import map_columns

torch = settings.require("torch", "to_torch")


def as_tensors(batch: Any, pin: bool = False) -> Any:
    """Numbers as tensors, a Ragged as a jagged tensor, and what no tensor can hold as lists."""
    return map_columns(functools.partial(_convert, pin), batch)


def is_numeric(column: object) -> bool:
    """Whether this is an array that a tensor can hold."""
    return isinstance(column, np.ndarray) and (
        column.dtype.kind in "biufc" or column.dtype.name == "bfloat16"
    )


def as_tensor(array: NDArray[Any]) -> Any:
    """No copy, unless PyTorch cannot use the memory as it lies."""
    if not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind not in "biufc":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _convert(pin: bool, name: str, column: Any) -> Any:
    if is_numeric(column):
        column = as_tensor(column)
    elif isinstance(column, Ragged) and is_numeric(column.values):
        values, offsets = (_convert(pin, name, part) for part in (column.values, column.row_splits))
        lengths = column.row_lengths()
        # Without the longest length, padding would make each row as long as all of them together.
        bounds = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=bounds[0], max_seqlen=bounds[1]
        )
    elif isinstance(column, Ragged) or (isinstance(column, np.ndarray) and holds_arrays(column)):
        return [_convert(pin, name, row) for row in column]
    elif isinstance(column, np.ndarray) and column.dtype.kind in "OSUT":
        return column.tolist()
    return column.pin_memory() if pin and isinstance(column, torch.Tensor) else column
