"""Augmenting small images from memory, and decoding and cropping JPEGs from a file."""

import functools
import importlib.util
import io

import numpy as np

import recmill as rm
from benchmarks import image_peers, workloads
from benchmarks.harness import DATA, Figure, benchmark, drain, peak_megabytes, race, seconds
from recmill import image

SMALL_IMAGES, PHOTOS, LARGE_PHOTOS = 50_000, 1024, 128


@functools.cache
def small_images():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(SMALL_IMAGES, 32, 32, 3), dtype=np.uint8)
    return pixels, np.arange(SMALL_IMAGES)


def stored_photos(name, pictures, **options):
    def records():
        from PIL import Image

        for number, pixels in enumerate(pictures()):
            Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG", quality=90, **options)
            yield workloads.example({"image": [encoded.getvalue()], "label": [number]})

    return workloads.stored(name, records)


def photo_windows():
    """500x375 windows of four photographs."""
    import skimage.data
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    originals = [*load_sample_images().images, skimage.data.astronaut(), skimage.data.coffee()]
    for number in range(PHOTOS):
        original = originals[number % len(originals)]
        top, left = (rng.integers(room) for room in np.subtract(original.shape[:2], (375, 500)))
        yield original[top : top + 375, left : left + 500]


def photo_mosaics():
    """1600x1200 mosaics of photographs at their own scale."""
    from sklearn.datasets import load_sample_images

    rng, originals = np.random.default_rng(0), load_sample_images().images

    def tile():
        top, left = rng.integers(27), rng.integers(240)
        return originals[rng.integers(2)][top : top + 400, left : left + 400]

    for _ in range(LARGE_PHOTOS):
        yield np.vstack([np.hstack([tile() for _ in range(4)]) for _ in range(3)])


def photos():
    return stored_photos("photos.tfrecord", photo_windows)


def large_photos():
    """Each has Huffman tables of its own."""
    return stored_photos("large_photos.tfrecord", photo_mosaics, optimize=True)


def augmented():
    pixels, labels = small_images()
    steps = [
        image.Cast("float32"),
        image.RandomCrop(24, 24),
        image.RandomFlip(),
        image.RandomBrightness(63),
        image.RandomContrast(0.2, 1.8),
        image.Standardize(),
    ]
    batches = rm.from_arrays({"image": pixels, "label": labels}).shuffle(seed=0).batch(128)
    return batches.random_map(image.Pipeline("image", steps), seed=0)


def check_augmented():
    """Each image comes once, standardized, and is a window of its original, scaled."""
    labels = []
    for batch in augmented():
        labels += batch["label"].tolist()
        np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), 0, atol=1e-4)
        np.testing.assert_allclose(batch["image"].std(axis=(1, 2, 3)), 1, atol=1e-4)
    assert labels != sorted(labels) == list(range(SMALL_IMAGES))
    for result, label in zip(batch["image"][..., 0], batch["label"], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(
            small_images()[0][label, ..., 0], (24, 24)
        )
        windows = np.concatenate([windows, windows[..., ::-1]]).reshape(-1, 24 * 24)
        assert np.corrcoef(result.ravel(), windows)[0, 1:].max() > 0.9999


def fastest_peer(epochs):
    """The name and job of the quickest of several peers or settings, which alone is raced."""
    jobs = {peer: lambda epoch=epoch: drain(epoch()) for peer, epoch in epochs.items()}
    peer = min(jobs, key=lambda peer: seconds(jobs[peer], runs=3, budget=3.0))
    return peer, jobs[peer]


@benchmark
def augment():
    peer, theirs = fastest_peer(image_peers.tuned(image_peers.tf_augment, *small_images()))
    ours = augmented()
    yield race("augment", lambda: drain(ours), theirs, 29, peer, check_augmented)


def cropped(path, batch_size=64):
    steps = [image.Decode(), image.RandomResizedCrop(224, 224), image.Cast("uint8")]
    return rm.open(path).batch(batch_size).random_map(image.Pipeline("image", steps), seed=0)


def check_cropped(path, batch_size, count):
    """Each photo comes once. Given the same window, TensorFlow makes the same pixels."""
    tf = workloads.tensorflow()
    batches = list(cropped(path, batch_size))
    assert np.concatenate([batch["label"] for batch in batches]).tolist() == list(range(count))
    wholes = [
        tf.io.decode_jpeg(row["image"], 3, dct_method="INTEGER_ACCURATE")
        for row in rm.open(path)[:8]
    ]
    height, width, _ = wholes[0].shape
    coordinates = np.indices((height, width), np.float32).transpose(1, 2, 0)
    step = image.RandomResizedCrop(height, width, method="nearest")
    probes = rm.from_arrays({"image": np.stack([coordinates] * len(wholes))}).batch(len(wholes))
    (windows,) = probes.random_map(image.Pipeline("image", [step]), seed=0)
    for whole, window, ours in zip(wholes, windows["image"], batches[0]["image"][:8], strict=True):
        (top, left), (bottom, right) = window[0, 0].astype(int), window[-1, -1].astype(int) + 1
        expected = tf.image.resize(whole[top:bottom, left:right], [224, 224]).numpy()
        np.testing.assert_allclose(ours, expected, atol=1.01)


def race_on_jpegs(name, path, batch_size, count, target):
    """Our loader, like TensorFlow's graph, is built outside the timing."""
    ours, check = cropped(path, batch_size), lambda: check_cropped(path, batch_size, count)
    peer, theirs = fastest_peer(image_peers.tuned(image_peers.tf_jpeg, path, batch_size))
    yield race(name, lambda: drain(ours), theirs, target, peer, check)
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        epoch = image_peers.dali_jpeg(path, batch_size, DATA / f"{name}.dali-index", count)
        yield race(
            f"{name}, against DALI", lambda: drain(ours), lambda: drain(epoch()), None, "DALI"
        )
    code = f"from benchmarks.bench_image import *\ndrain(cropped({path!r}, {batch_size}).repeat(3))"
    yield Figure(f"{name}, peak memory", peak_megabytes(code), "MB", at_most=256)


@benchmark
def jpeg():
    yield from race_on_jpegs("jpeg", photos(), 64, PHOTOS, 2.2)


@benchmark
def jpeg_large():
    yield from race_on_jpegs("jpeg_large", large_photos(), 16, LARGE_PHOTOS, 1.5)
