"""Augmenting small images from memory, and decoding and cropping JPEGs from a file."""

import functools
import importlib.util
import io

import numpy as np

import recmill as rm
from benchmarks import image_peers, workloads
from benchmarks.harness import DATA, Figure, benchmark, drain, peak_megabytes, race, seconds
from recmill import image

SMALL_IMAGES, PHOTOS = 50_000, 1024


@functools.cache
def small_images():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(SMALL_IMAGES, 32, 32, 3), dtype=np.uint8)
    return pixels, np.arange(SMALL_IMAGES)


def photos():
    """500x375 windows of four photographs, as JPEGs of quality 90."""

    def records():
        import skimage.data
        from PIL import Image
        from sklearn.datasets import load_sample_images

        rng = np.random.default_rng(0)
        originals = [*load_sample_images().images, skimage.data.astronaut(), skimage.data.coffee()]
        for number in range(PHOTOS):
            original = Image.fromarray(originals[number % len(originals)])
            left, top = rng.integers(np.subtract(original.size, (500, 375)))
            encoded = io.BytesIO()
            original.crop((left, top, left + 500, top + 375)).save(encoded, "JPEG", quality=90)
            yield workloads.example({"image": [encoded.getvalue()], "label": [number]})

    return workloads.stored("photos.tfrecord", records)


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


@benchmark
def augment():
    theirs = image_peers.tf_augment(*small_images())
    yield race(
        "augment", lambda: drain(augmented()), lambda: drain(theirs()), 15, check=check_augmented
    )


def cropped(path):
    steps = [image.Decode(), image.RandomResizedCrop(224, 224), image.Cast("uint8")]
    return rm.open(path).batch(64).random_map(image.Pipeline("image", steps), seed=0)


def check_cropped():
    """Each photo comes once. Given the same window, TensorFlow makes the same pixels."""
    tf = workloads.tensorflow()
    batches = list(cropped(photos()))
    assert np.concatenate([batch["label"] for batch in batches]).tolist() == list(range(PHOTOS))
    coordinates = np.indices((375, 500), np.float32).transpose(1, 2, 0)
    find_windows = image.Pipeline("image", [image.RandomResizedCrop(500, 500, method="nearest")])
    probes = rm.from_arrays({"image": np.stack([coordinates] * 16)}).batch(16)
    (windows,) = probes.random_map(find_windows, seed=0)
    for row, window, ours in zip(rm.open(photos()), windows["image"], batches[0]["image"]):  # noqa: B905
        (top, left), (bottom, right) = window[0, 0].astype(int), window[-1, -1].astype(int) + 1
        whole = tf.io.decode_jpeg(row["image"], 3, dct_method="INTEGER_ACCURATE")
        expected = tf.image.resize(whole[top:bottom, left:right], [224, 224]).numpy()
        np.testing.assert_allclose(ours, expected, atol=1.01)


@benchmark
def jpeg():
    path = photos()
    peers = {"TensorFlow": image_peers.tf_jpeg}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        index = DATA / "photos.dali-index"
        peers["DALI"] = functools.partial(image_peers.dali_jpeg, index=index, count=PHOTOS)
    epochs = {peer: make(path) for peer, make in peers.items()}
    jobs = {peer: lambda epoch=epoch: drain(epoch()) for peer, epoch in epochs.items()}
    # The target is set by the faster peer, so only that one is raced.
    times = {peer: seconds(job, runs=3, budget=3.0) for peer, job in jobs.items()}
    peer = min(times, key=times.get)
    yield race("jpeg", lambda: drain(cropped(path)), jobs[peer], 1.3, peer, check_cropped)
    for other in times.keys() - {peer}:
        yield Figure(f"jpeg, {other} alone", times[other], "s")
    code = f"from benchmarks.bench_image import *\ndrain(cropped({path!r}).repeat(3))"
    yield Figure("jpeg, peak memory", peak_megabytes(code), "MB", at_most=256)
