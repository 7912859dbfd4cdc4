"""Masks, and several columns with the same draws."""

import cloudpickle
import numpy as np
import pytest
from image_helpers import noise, png_of, run
from numpy.testing import assert_array_equal

import recmill as rm
from recmill import image
from recmill.codec.batch import object_array

KEYS = np.arange(4)
COLOUR = [image.RandomBrightness(0.2), image.RandomHue(0.1), image.Apply(lambda p, _: p[::-1])]


def geometry(method="nearest", value=0):
    return [
        image.Pad(2, value=value),
        image.RandomResizedCrop(9, 11, method=method),
        image.RandomFlip(),
        image.PadTo(12, 12, value=value),
    ]


STEPS = [*COLOUR, *geometry("bicubic", 9), image.Standardize()]


def moved(masks, fill=0):
    return run([image.Cast("float32"), *geometry(value=fill)], masks)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", ">i4", "int64", "float64"])
def test_a_mask_follows_the_geometry_and_keeps_its_dtype(dtype):
    batch = {"x": noise(4, 20, 24, 3), "m": (noise(4, 20, 24) // 50).astype(dtype)}
    pipeline = cloudpickle.loads(
        cloudpickle.dumps(image.Pipeline("x", STEPS, masks=["m"], mask_fill=1))
    )
    result = pipeline(batch, KEYS)
    assert_array_equal(result["m"], moved(batch["m"], 1).astype(dtype), strict=True)
    assert_array_equal(result["x"], run(STEPS, batch["x"]))


def test_large_integers_survive_and_channels_can_come_first():
    masks = noise(4, 20, 24, 2).astype(np.int64)
    pipeline = image.Pipeline("x", [*STEPS, image.ToCHW()], masks="m", mask_fill=2**60)
    result = pipeline({"x": noise(4, 20, 24, 3), "m": masks + 2**60}, KEYS)
    assert_array_equal(result["m"] - 2**60, moved(masks).transpose(0, 3, 1, 2))


def test_encoded_masks_in_a_loader(encode, tmp_path):
    masks = [noise(20 + row, 24, seed=row) for row in KEYS]
    rows = [
        {
            "x": encode(noise(*mask.shape, 3)),
            "m": encode(mask, "PNG", "P"),
            "depth": png_of(*mask.shape, 16, 0, (mask.astype(np.uint16) * 200).astype(">u2")),
        }
        for mask in masks
    ]
    rm.write(tmp_path / "a", rows, sync=False)
    steps, loader = [image.Decode(), *STEPS], rm.open(tmp_path / "a").batch(4)
    decoders = {"m": image.Decode(1, values="uint8"), "depth": image.Decode(1, values="uint16")}
    (keys,) = loader.random_map(lambda _, keys: keys)
    (batch,) = loader.random_map(image.Pipeline("x", steps, masks=decoders))
    expected = run(geometry(), object_array(masks), keys)
    assert_array_equal(batch["m"], expected, strict=True)
    assert_array_equal(batch["depth"], expected.astype(np.uint16) * 200, strict=True)
    with pytest.raises(rm.SchemaError, match="record 0.*feature 'depth'.*16-bit.*masks="):
        list(loader.random_map(image.Pipeline("x", steps, masks=["m", "depth"])))
    empty = image.Pipeline("x", steps, masks=decoders)({"x": [], "m": [], "depth": []}, [])
    assert [(each.shape[3], each.dtype) for each in empty.values()] == [
        (3, "f4"),
        (1, "u1"),
        (1, "u2"),
    ]


def test_a_pair_of_clips_and_their_masks_get_the_same_draws():
    clips, masks = noise(4, 3, 20, 24, 3), noise(4, 3, 20, 24)
    pipeline = image.Pipeline(["a", "b"], STEPS, masks=["m"])
    result = pipeline({"a": clips, "b": clips[:, ::-1], "m": masks}, KEYS)
    assert_array_equal(result["a"], run(STEPS, clips))
    assert_array_equal(result["b"], result["a"][:, ::-1])
    assert_array_equal(result["m"], moved(masks[..., None]))


@pytest.mark.filterwarnings("ignore:.*black image")
def test_a_fallback_covers_an_image_or_its_mask(encode):
    good, mask = encode(noise(9, 9, 3)), encode(noise(9, 9), "PNG")
    pipeline = image.Pipeline("x", [image.Decode(fallback=(4, 4))], masks=["m"])
    result = pipeline({"x": [good, b""], "m": [b"", mask]})
    assert [result[f"{name}:valid"].tolist() for name in "xm"] == [[True, False], [False, True]]
    assert_array_equal(result["m"][0], np.zeros((9, 9, 1)))


def test_a_mask_that_cannot_follow_is_refused():
    batch = {"x": noise(4, 20, 24, 3), "m": noise(4, 10, 12)}
    with pytest.raises(rm.SchemaError, match="'m': the mask is 10x12, but its image is 20x24"):
        image.Pipeline("x", STEPS, masks=["m"])(batch, KEYS)
    resized = [image.Resize(20, 24), *STEPS]
    assert image.Pipeline("x", resized, masks=["m"])(batch, KEYS)["m"].shape == (4, 12, 12, 1)
    with pytest.raises(rm.SchemaError, match="mask_fill is -1, which this mask's uint8"):
        image.Pipeline("x", resized, masks=["m"], mask_fill=-1)(batch, KEYS)
    with pytest.raises(rm.ArgumentError, match="named twice"):
        image.Pipeline(["x", "m"], STEPS, masks=["m"])
    with pytest.raises(rm.ArgumentError, match="values="):
        image.Pipeline("x", STEPS, masks={"m": image.Decode()})


def test_errors_speak_of_the_mask_and_not_of_its_bytes():
    crop = image.Pipeline("x", [image.CenterCrop(15, 15)], masks="m")
    pixels, small = noise(2, 20, 24, 3), noise(2, 10, 12)
    for masks in (small, object_array(list(small))):
        with pytest.raises(rm.SchemaError, match="the mask is 10x12, but its image is 20x24"):
            crop({"x": pixels, "m": masks})
    masks = object_array([np.zeros((20, 24, count), np.int32) for count in (1, 3)])
    with pytest.raises(rm.SchemaError, match="mask has 3 channels, but the batch's first has 1"):
        crop({"x": pixels, "m": masks})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"masks": None}, TypeError, "names of columns"),
        ({"masks": [3]}, TypeError, "names of columns"),
        ({"masks": "m", "mask_fill": 2**70}, rm.ArgumentError, "mask_fill must be below"),
        ({"masks": "m", "mask_fill": 10**6}, rm.SchemaError, "float16 cannot hold"),
    ],
)
def test_bad_options_for_masks(options, error, message):
    batch = {"x": noise(1, 5, 5, 3), "m": np.zeros((1, 5, 5), np.float16)}
    with pytest.raises(error, match=message):
        image.Pipeline("x", [image.Pad(1)], **options)(batch)
