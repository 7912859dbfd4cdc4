"""Shorthand for the image tests."""

import numpy as np

from recmill import image


def run(steps, column, keys=None):
    """A column after the steps. The keys count up from 0 unless given."""
    keys = np.arange(len(column)) if keys is None else keys
    return image.Pipeline("x", steps)({"x": column}, keys)["x"]


def noise(*shape, dtype="uint8", seed=0):
    """Values from 0 to 255."""
    return (np.random.default_rng(seed).random(shape) * 256).astype(dtype)


def coordinates(rows, height, width):
    """Images whose two channels are each pixel's y and x."""
    return np.stack([np.indices((height, width), np.float32).transpose(1, 2, 0)] * rows)
