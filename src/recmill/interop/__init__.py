"""Adapters for Keras, PyTorch, JAX, tf.data, Arrow and Ray Data, each imported on first use."""

import importlib
from typing import Any

__all__ = ["read_ray", "to_arrow", "to_jax", "to_keras", "to_tf", "to_torch", "write_ray"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'recmill.interop' has no attribute {name!r}")
    return getattr(importlib.import_module(f"recmill.interop.{name.partition('_')[2]}"), name)


def __dir__() -> list[str]:
    return __all__
