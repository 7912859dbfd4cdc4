"""Decoding and augmenting images, clips and detection boxes, a batch at a time."""

from recmill.image.pipeline import Pipeline
from recmill.image.steps import (
    Cast,
    CenterCrop,
    Decode,
    FromCHW,
    Normalize,
    Pad,
    RandomBrightness,
    RandomContrast,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    Standardize,
    ToCHW,
)

__all__ = [
    "Cast",
    "CenterCrop",
    "Decode",
    "FromCHW",
    "Normalize",
    "Pad",
    "Pipeline",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Standardize",
    "ToCHW",
]
