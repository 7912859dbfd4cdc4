"""Adapters for Keras, PyTorch, JAX, tf.data, Arrow and Ray Data, each imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recmill.interop.arrow import to_arrow
    from recmill.interop.jax import to_jax
    from recmill.interop.keras import to_keras
    from recmill.interop.ray import read_ray, write_ray
    from recmill.interop.tf import to_tf
    from recmill.interop.torch import to_torch

__all__ = ["read_ray", "to_arrow", "to_jax", "to_keras", "to_tf", "to_torch", "write_ray"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'recmill.interop' has no attribute {name!r}")
    return getattr(importlib.import_module(f"recmill.interop.{name.partition('_')[2]}"), name)


def __dir__() -> list[str]:
    return __all__
