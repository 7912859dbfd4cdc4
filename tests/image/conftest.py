import io

import numpy as np
import pytest
from PIL import Image

from recmill import _native


@pytest.fixture(params=_native.pixel_paths())
def pixel_path(request):
    """Runs the test on each set of loops that this CPU has."""
    _native.use_pixel_path(request.param)
    yield
    _native.use_pixel_path(_native.pixel_paths()[0])


@pytest.fixture(scope="session")
def photo():
    from sklearn.datasets import load_sample_image

    return np.ascontiguousarray(load_sample_image("china.jpg")[100:340:4, 60:380:4])


@pytest.fixture(scope="session")
def encode():
    """Pixels as a file's bytes."""

    def encode(pixels, kind="JPEG", mode=None, **options):
        picture, file = Image.fromarray(pixels), io.BytesIO()
        (picture.convert(mode) if mode else picture).save(file, kind, **options)
        return file.getvalue()

    return encode
