"""Boxes follow the pixels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import noise
from numpy.testing import assert_allclose, assert_array_equal

import recmill as rm
from recmill import image
from recmill.codec.batch import object_array
from recmill.image.boxes import FORMATS

CORNERS = [f"image/object/bbox/{name}" for name in ("ymin", "xmin", "ymax", "xmax")]
LABELS = ["image/object/class/label", "image/object/class/text"]


def in_format(box_format, corners, height, width):
    scale = [width, height] * 2 if box_format.startswith("rel_") else 1
    x0, y0, x1, y1 = (np.reshape(corners, (-1, 4)) / scale).T
    return np.stack(
        {
            "xyxy": [x0, y0, x1, y1],
            "yxyx": [y0, x0, y1, x1],
            "xywh": [x0, y0, x1 - x0, y1 - y0],
            "center_xywh": [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0],
        }[box_format.removeprefix("rel_")],
        axis=1,
    )


geometry = st.lists(
    st.one_of(
        st.builds(image.RandomFlip, vertical=st.booleans()),
        st.builds(image.Pad, st.tuples(st.integers(0, 5), st.integers(0, 5)), st.integers(0, 5)),
        st.builds(image.RandomCrop, st.integers(8, 14), st.integers(8, 14)),
        st.builds(image.CenterCrop, st.integers(8, 14), st.integers(8, 14)),
        st.just(image.RandomBrightness(0)),
    ),
    max_size=5,
    unique_by=lambda step: "Crop" in str(step) or str(step),
)
enlargements = st.sampled_from(
    [
        [],
        [image.Resize(400, 300, method="nearest")],
        [image.RandomResizedCrop(300, 400, method="nearest"), image.RandomFlip()],
    ]
)


@given(geometry, enlargements, st.sampled_from(FORMATS), st.integers(0, 1000))
def test_each_box_ends_up_around_its_pixels(steps, enlargement, box_format, seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers([20, 12], size=(2, 3, 2))
    corners = np.concatenate([starts, starts + rng.integers(1, 5, (2, 3, 2))], axis=2)
    painted = np.zeros((2, 16, 24, 3), np.uint8)  # a channel for each box
    for row, box in np.ndindex(2, 3):
        x0, y0, x1, y1 = corners[row, box]
        painted[row, y0:y1, x0:x1, box] = 255
    batch = {
        "x": painted,
        "boxes": in_format(box_format, corners, 16, 24).astype(np.float32).reshape(2, 3, 4),
        "id": np.tile([0, 1, 2], (2, 1)),
    }
    options = {"boxes": "boxes", "box_format": box_format, "per_box": "id"}
    moved = image.Pipeline("x", steps + enlargement, **options)(batch, [seed, seed + 1])
    for pixels, boxes, ids in zip(*moved.values(), strict=True):
        assert ids.tolist() == [box for box in range(3) if pixels[..., box].any()]
        spots = [pixels[..., box].nonzero() for box in ids]
        found = [[x.min(), y.min(), x.max() + 1, y.max() + 1] for y, x in spots]
        pixel = 1 / 300 if box_format.startswith("rel_") else 1
        expected = in_format(box_format, found, *pixels.shape[:2])
        assert_allclose(boxes, expected, atol=pixel if enlargement else 1e-5)


def test_every_form_of_column_gives_ragged_boxes():
    boxes = np.float32([[0, 0, 2, 2], [1, 3, 5, 9], [4, 4, 5, 5], [6, 0, 8, 8]])
    columns = [
        boxes.reshape(2, 2, 4),
        boxes.reshape(2, 8).astype(np.int64),
        rm.Ragged(boxes, [0, 2, 4]),
        rm.Ragged(boxes.ravel(), [0, 8, 16]),
        object_array([boxes[:2], boxes[2:]]),
        boxes.reshape(2, 2, 4).tolist(),
    ]
    crop = image.Pipeline("x", [image.CenterCrop(4, 4)], boxes="b", box_format="xyxy")
    for column in columns:
        for images in (noise(2, 8, 8, 3), noise(2, 5, 8, 8, 3)):
            moved = crop({"x": images, "b": column})["b"]
            assert moved.dtype == np.float32
            assert moved.to_list() == [[[0, 1, 3, 4]], [[2, 2, 3, 3]]]
    assert crop({"x": noise(2, 8, 8), "b": boxes[1:3]})["b"].row_splits.tolist() == [0, 1, 2]
    assert crop({"x": noise(2, 8, 8), "b": [[], []]})["b"].values.shape == (0, 4)


def test_the_object_detection_layout(corpus):
    folder = corpus / "openvinotoolkit__datumaro"
    steps = [image.Decode(), image.RandomFlip(probability=1), image.Resize(8, 8)]
    flip = image.Pipeline(
        "image/encoded", steps, boxes=CORNERS, box_format="rel_yxyx", per_box=LABELS
    )
    for paths in (folder / "train.tfrecord", [folder / "train.tfrecord", folder / "test.tfrecord"]):
        dataset = rm.open(paths)
        (batch,) = dataset.batch(2).random_map(flip)
        ymin, xmin, ymax, xmax = (dataset[0][name] for name in CORNERS)
        for name, expected in zip(CORNERS, [ymin, 1 - xmax, ymax, 1 - xmin], strict=True):
            assert_array_equal(batch[name][0], expected)
        assert batch[LABELS[0]].to_list() == [[3, 4, 0], []][: len(dataset)]
        assert batch[LABELS[1]][0].tolist() == [b"label_2", b"label_3", b""]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": [[0, 0, 1, 1], [0, 0, 1]]}, "record 1: feature 'b' has 3 values"),
        ({"b": [[0, 0, 1, 1], [0, 0, 7, 7]]}, "record 1: .* far outside 0 to 1"),
        ({"b": [[0, 0, 1, 1], [1, 0, 0, 1]]}, "record 1: .* ends before it starts"),
        ({"b": [[0, 0, 1, 1], [0, 0, 1, np.nan]]}, "record 1: .* not finite"),
        ({"b": ["a", "b"]}, "not box coordinates"),
        ({"id": [[1], [2, 3]]}, "record 1: feature 'id' has 2 values for 1 boxes"),
        ({"id": [1]}, "'id' has 1 rows"),
    ],
)
def test_bad_boxes(change, message):
    pipeline = image.Pipeline("x", [], boxes="b", box_format="rel_xyxy", per_box=["id"])
    with pytest.raises(rm.SchemaError, match=message):
        pipeline({"x": noise(2, 8, 8), "b": [[0, 0, 1, 1]] * 2, "id": [1, 2]} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": "b"}, "box_format must be one of"),
        ({"boxes": ["a", "b"], "box_format": "xyxy"}, "one column, or four"),
        ({"per_box": ["id"]}, "need boxes="),
        ({"boxes": "b", "box_format": "xyxy", "per_box": "b"}, "named twice"),
    ],
)
def test_bad_box_options(options, message):
    with pytest.raises(ValueError, match=message):
        image.Pipeline("x", [], **options)
