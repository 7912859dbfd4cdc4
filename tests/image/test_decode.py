"""Decoding: every kind of JPEG and PNG against TensorFlow, and damage of every kind."""

import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import noise, png_of, run
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageFile

import recmill as rm
from recmill import image
from recmill.image.encoded import decode_image, image_size


def interlaced_rows(pixels):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    parts = [pixels[y::down, x::across] for y, x, down, across in [*passes, (1, 0, 2, 1)]]
    return [row for part in parts if part.size for row in part]


@pytest.fixture(scope="module")
def files(photo, encode):
    with_alpha = np.dstack([photo, noise(60, 80)])
    wide = (with_alpha.astype(np.uint16) * 256 + noise(60, 80, 4)).astype(">u2")
    return {
        "jpeg": encode(photo),
        "jpeg 4:4:4": encode(photo, subsampling=0, quality=98),
        "jpeg grey": encode(photo, mode="L"),
        "jpeg progressive": encode(photo, progressive=True),
        "jpeg restarts": encode(photo, restart_marker_blocks=2),
        "jpeg cmyk": encode(photo, mode="CMYK"),
        "png": encode(photo, "PNG"),
        "png grey": encode(photo, "PNG", "L"),
        "png 1-bit": encode(photo, "PNG", "1"),
        "png palette": encode(photo, "PNG", "P"),
        "png palette alpha": encode(photo, "PNG", "P", transparency=bytes(range(200))),
        "png alpha": encode(with_alpha, "PNG"),
        "png grey alpha": encode(with_alpha, "PNG", "LA"),
        "png black": encode(photo * 0, "PNG"),
        "png interlaced": png_of(59, 80, 8, 2, interlaced_rows(photo[:59]), True),
        "png interlaced black": png_of(5, 3, 8, 2, interlaced_rows(photo[:5, :3] * 0), True),
        "png 16-bit grey": png_of(60, 80, 16, 0, wide[..., 0]),
        "png 16-bit grey alpha": png_of(60, 80, 16, 4, wide[..., 2:]),
        "png 16-bit": png_of(60, 80, 16, 2, wide[..., :3]),
        "png 16-bit alpha": png_of(60, 80, 16, 6, wide),
    }


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_kind_decodes_as_in_tensorflow(tf, files, channels):
    decoded = run([image.Decode(channels)], list(files.values()))
    assert decoded.dtype == object
    for (name, data), ours in zip(files.items(), decoded, strict=True):
        if name.startswith("png"):
            theirs = tf.io.decode_png(data, channels).numpy()
            if name == "png 1-bit" and channels == 4:
                theirs[..., 3] = 255  # TensorFlow calls 1 opaque here
        else:
            asked = 1 if channels == 1 and "cmyk" not in name else 3
            theirs = tf.io.decode_jpeg(data, asked, dct_method="INTEGER_ACCURATE").numpy()
            if channels < asked:
                theirs = tf.image.rgb_to_grayscale(theirs).numpy()
            elif channels == 4:
                theirs = np.dstack([theirs, np.full((60, 80), 255, np.uint8)])
        assert (ours.dtype, ours.shape, image_size(data)) == (
            np.uint8,
            theirs.shape,
            ours.shape[:2],
        )
        is_rounded = "cmyk" in name or (channels == 1 and name.startswith("png"))
        assert_allclose(ours.astype(int), theirs, atol=2 * is_rounded, err_msg=name)


def test_a_cut_anywhere_is_an_error(files, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as much training code does
    for data in files.values():
        scans = [at for at in range(len(data)) if data[at : at + 2] == b"\xff\xda"]
        for length in [*range(0, len(data), len(data) // 25), *scans, len(data) - 1]:
            with pytest.raises(rm.CorruptRecordError):
                decode_image(data[:length])


def test_missing_pixels_are_an_error_though_the_file_ends_properly(files, photo):
    cases = [
        files["jpeg"][:-300] + b"\xff\xd9",
        png_of(60, 80, 8, 2, photo[:59]),
        png_of(1, 80, 8, 2, []),
        png_of(59, 80, 8, 2, interlaced_rows(photo[:59])[:-1], True),
    ]
    for data in cases:
        with pytest.raises(rm.CorruptRecordError, match="cut|truncated"):
            decode_image(data)


def test_harmless_quirks_are_taken_and_hide_no_damage(files):
    data = files["jpeg"]
    tables, scan = data.index(b"\xff\xdb"), data.index(b"\xff\xda")
    quirky = [
        data[:tables] + b"\0\0junk" + data[tables:],
        data[:11] + b"\2" + data[12:],  # JFIF 2
        data[: scan + 11] + b"\0\0\0" + data[scan + 14 :],
        data[:-2] + bytes(40) + data[-2:],
    ]
    for variant in [*quirky, data + b"trailer"]:
        assert_array_equal(decode_image(variant), decode_image(data))
    for variant in quirky:
        with pytest.raises(rm.CorruptRecordError, match="cut or damaged"):
            decode_image(variant[:-400] + b"\xff\xd9")


@pytest.mark.parametrize("filler", [b"\0", b"\x55"])
def test_a_wiped_end_is_not_taken_for_padding(files, filler):
    for name in ("jpeg", "jpeg 4:4:4", "jpeg grey", "jpeg progressive"):
        data = files[name]
        padded = data[:-2] + filler * 9000 + data[-2:]
        assert_array_equal(decode_image(padded), decode_image(data))
        with pytest.raises(rm.CorruptRecordError, match="cut or damaged"):
            decode_image(data[:-200] + filler * 9000 + data[-2:])


def test_an_empty_list_is_an_empty_batch():
    assert run([image.Decode(), image.CenterCrop(4, 4)], []).shape == (0, 4, 4, 3)


def test_unusual_sampling_factors(tf, encode):
    # Still four blocks of luma and one of each chroma in the one unit, but in a column.
    data = bytearray(encode(noise(8, 8, 3), subsampling=2))
    at = data.index(b"\xff\xc0") + 11
    data[at], data[at + 3] = 0x11, 0x14
    theirs = tf.io.decode_jpeg(bytes(data), 3, dct_method="INTEGER_ACCURATE")
    assert_array_equal(decode_image(bytes(data)), theirs)
    with pytest.raises(rm.CorruptRecordError, match="cut"):
        decode_image(bytes(data[:-9]))


def test_without_strict_damage_is_a_warning(files):
    with pytest.warns(rm.RecmillWarning, match="grey"):
        (partial,) = run([image.Decode(strict=False)], [files["jpeg"][:-300]])
    assert_array_equal(partial[:16], decode_image(files["jpeg"])[:16])


def test_a_batch_that_fails_warns_once_and_names_the_place(files, tmp_path):
    rm.write(tmp_path / "a", {"x": [files["jpeg"][:-300], b"no image"]})
    steps = image.Pipeline("x", [image.Decode(strict=False), image.Resize(8, 8)])
    with (
        pytest.warns(rm.RecmillWarning, match="grey") as warned,
        pytest.raises(rm.CorruptRecordError, match="feature 'x'") as caught,
    ):
        list(rm.open(tmp_path / "a").batch(2).map(steps))
    assert (len(warned), caught.value.record) == (1, 1)


@given(st.data())
def test_flipped_bytes_give_an_image_or_our_error(files, data):
    name = data.draw(st.sampled_from(list(files)))
    damaged = bytearray(files[name])
    for _ in range(data.draw(st.integers(1, 3))):
        reach = data.draw(st.sampled_from([40, 200, len(damaged)]))
        damaged[data.draw(st.integers(0, min(reach, len(damaged)) - 1))] ^= data.draw(
            st.integers(1, 255)
        )
    try:
        pixels = decode_image(bytes(damaged), max_pixels=10**6)
    except (rm.CorruptRecordError, rm.SchemaError, rm.RecmillWarning):  # of leftovers
        return
    assert pixels.shape == (*image_size(bytes(damaged)), 3)
    if name.startswith("png") and "alpha" not in name:
        assert_array_equal(pixels, decode_image(files[name]))


def test_the_limit_applies_before_decoding_and_has_an_option(files, monkeypatch):
    with pytest.raises(rm.SchemaError, match="16001x16000 pixels, over the limit of 256000000"):
        run([image.Decode()], [png_of(16001, 16000, 8, 2, [])])
    monkeypatch.setenv("RECMILL_MAX_PIXELS", "4799")
    for data in (files["jpeg"], files["png"]):
        with pytest.raises(rm.SchemaError, match="RECMILL_MAX_PIXELS"):
            run([image.Decode()], [data])
        allowed = image.Pipeline("x", [image.Decode()], max_pixels=4800)
        assert allowed({"x": [data]})["x"][0].shape == (60, 80, 3)


@pytest.mark.parametrize("is_first_stage", [True, False])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files["jpeg"][:-200], "cut or damaged"),
        (lambda files: files["png"][:-200], "PNG is cut"),
        (lambda files: b"", "empty"),
        (lambda files: b"GIF89a", "GIF is cut"),
        (lambda files: b"II*\0\x08\0\0\0", "looks like TIFF"),
        (lambda files: png_of(0, 4, 8, 2, []), "empty"),
        (lambda files: png_of(70000, 70000, 8, 2, []), "over the limit"),
        (lambda files: files["png interlaced black"], "larger than the image, which is 5x3"),
    ],
)
def test_an_error_names_the_file_and_record(files, tmp_path, spoil, message, is_first_stage):
    good = {"photo": files["png"], "format": b"jpeg"}
    rm.write(tmp_path / "a.tfrecord", [good] * 9, sync=False)
    rm.write(tmp_path / "b.tfrecord", [good] * 5 + [good | {"photo": spoil(files)}], sync=False)
    loader = rm.open(tmp_path).shuffle(3).batch(4)
    crop = image.Pipeline("photo", [image.Decode(), image.CenterCrop(8, 8)])
    with pytest.raises(rm.RecmillError, match=f"record 5, .*feature 'photo'.*{message}") as caught:
        list((loader if is_first_stage else loader.map(dict)).map(crop))
    assert caught.value.path == str(tmp_path / "b.tfrecord")


def test_a_missing_decoder_gives_the_install_command(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(ImportError, match=r"recmill\[image\]"):
        run([image.Decode()], [files["jpeg"]])


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_tiny_file_that_claims_many_pixels_takes_little_memory(python, encoded, kind):
    data = bytearray(encoded(16, 16, kind))
    if kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 15_000, 15_000)
    else:
        struct.pack_into(">II", data, 16, 15_000, 15_000)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    code = f"""
import recmill as rm
from recmill import image
try:
    image.Pipeline("x", [image.Decode()])({{"x": [{bytes(data)!r}]}})
except rm.CorruptRecordError as error:
    assert "is cut" in str(error), error
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(python(code)) < 200_000
