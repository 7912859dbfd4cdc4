import io

import pytest
from PIL import Image

import recmill as rm


@pytest.fixture
def write(tmp_path):
    """Writes dicts or bytes, each encoded on its own so that they may differ in any way."""

    def write(rows, name="data.tfrecord", schema=None):
        with rm.TFRecordWriter(tmp_path / name) as writer:
            for row in rows:
                writer.write(rm.encode_example(row, schema=schema) if type(row) is dict else row)
        return tmp_path / name

    return write


@pytest.fixture
def encoded():
    """Makes an image file's bytes."""

    def encoded(width, height, format="PNG", colour=(200, 0, 0), **options):
        file = io.BytesIO()
        Image.new("RGBA" if len(colour) == 4 else "RGB", (width, height), colour).save(
            file, format, **options
        )
        return file.getvalue()

    return encoded
