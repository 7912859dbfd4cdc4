"""A shuffled epoch of RLDS steps, each with two frames of one camera and sixteen actions."""

import io
import os
import shutil

import numpy as np

import recmill as rm
from benchmarks.harness import DATA, Figure, benchmark, consume, peak_megabytes, race
from benchmarks.workloads import tensorflow
from recmill import image
from tests import meter, tfds_oracle

EPISODES, SHARDS, BATCH, DECODED = 48, 12, 64, 2048
FRAME, ACTION = "observation/image", "action"
COLUMNS, WINDOWS = [f"steps/{FRAME}", f"steps/{ACTION}"], {FRAME: [-1, 0], ACTION: range(16)}
WINDOW = 16  # blocks; that mixes more steps than TensorFlow's buffer does
BUFFER = 5000


def episodes():
    """As DROID: 200 to 400 steps with three cameras of 320x180, about 12 MB an episode."""
    if (folder := DATA / "episodes" / "1.0.0").exists():
        return folder
    from PIL import Image

    from benchmarks.bench_image import photos

    rng, frames, cameras = np.random.default_rng(0), [], ("image", "side", "wrist")
    for row in rm.open(photos())[:48]:
        photo = Image.open(io.BytesIO(row["image"])).resize((320, 180))
        photo.save(file := io.BytesIO(), "JPEG", quality=80)
        frames.append(file.getvalue())

    def step():
        seen = {name: io.BytesIO(frames[rng.integers(48)]) for name in cameras}
        return {"observation": seen, "action": rng.random(7, np.float32)}

    f = tfds_oracle.load().features
    seen = {name: f.Image(shape=(180, 320, 3), encoding_format="jpeg") for name in cameras}
    steps = f.Dataset({"observation": seen, "action": f.Tensor(shape=(7,), dtype=np.float32)})
    rows = ({"steps": [step() for _ in range(rng.integers(200, 400))]} for _ in range(EPISODES))
    return tfds_oracle.write(DATA, "episodes", {"steps": steps}, {"train": rows}, SHARDS)


def shuffled(path, **options):
    steps = rm.open_tfds(path, "train", COLUMNS, **options).steps(windows=WINDOWS)
    return steps.shuffle(0, window=WINDOW)


def peers(decodes):
    """With AUTOTUNE, and with a fixed number of threads."""
    tf = tensorflow()
    spec = {
        COLUMNS[0]: tf.io.FixedLenSequenceFeature([], tf.string, True),
        COLUMNS[1]: tf.io.FixedLenSequenceFeature([7], tf.float32, True),
    }

    def windows(record):
        frames, actions = map(tf.io.parse_single_example(record, spec).get, COLUMNS)
        at = tf.range(tf.shape(actions)[0])[:, None]
        chunks = tf.gather(actions, tf.minimum(at + tf.range(16), at[-1]))
        return tf.gather(frames, tf.maximum(at + tf.constant([-1, 0]), 0)), chunks

    def pixels(frames, actions):
        frames = tf.stack([tf.io.decode_jpeg(frame, 3) for frame in tf.unstack(frames, 2)])
        return tf.cast(tf.image.resize(frames, [224, 224]), tf.uint8), actions

    for threads in (tf.data.AUTOTUNE, os.cpu_count()):
        files = sorted(map(str, episodes().glob("*.tfrecord-*")))
        rows = tf.data.TFRecordDataset(files, num_parallel_reads=2).map(windows, threads)
        rows = rows.unbatch().shuffle(BUFFER)
        rows = rows.take(DECODED).map(pixels, threads) if decodes else rows
        yield rows.batch(BATCH).prefetch(threads)


@benchmark
def steps():
    loader, theirs = shuffled(episodes()).batch(BATCH), list(peers(decodes=False))

    def check():
        found = np.concatenate([batch[ACTION] for batch in loader])
        expected = np.concatenate([actions for _, actions in theirs[0]])
        np.testing.assert_array_equal(*(a[np.lexsort(a[:, 0].T)] for a in (found, expected)))

    jobs = [lambda rows=rows: consume(rows) for rows in theirs]
    yield race("steps", lambda: consume(loader), jobs, 3, check=check)


@benchmark
def steps_decode():
    frames = image.Pipeline(FRAME, [image.Decode(), image.Resize(224, 224), image.Cast("uint8")])
    rows = shuffled(episodes())[:DECODED]
    loader = rows.batch(BATCH).map(frames)

    def check():
        """Of the same steps, TensorFlow makes the same pixels."""
        tf, pixels = tensorflow(), [batch[FRAME] for batch in rows.batch(BATCH).map(frames)]
        assert [each.shape for each in pixels] == [(BATCH, 2, 224, 224, 3)] * (DECODED // BATCH)
        encoded = next(iter(rows.batch(BATCH)))[FRAME]
        for at in np.ndindex(encoded.shape):
            whole = tf.io.decode_jpeg(encoded[at], 3, dct_method="INTEGER_ACCURATE")
            np.testing.assert_allclose(pixels[0][at], tf.image.resize(whole, [224, 224]), atol=1.01)

    jobs = [lambda peer=peer: consume(peer) for peer in peers(decodes=True)]
    yield race("steps_decode", lambda: consume(loader), jobs, 2, check=check)


@benchmark
def steps_cost():
    folder, manifest = episodes(), DATA / "episodes.manifest"
    rm.manifest(folder, manifest, overwrite=True)
    size = sum(path.stat().st_size for path in folder.glob("*.tfrecord-*"))
    shutil.rmtree(os.environ["RECMILL_CACHE_DIR"], ignore_errors=True)
    with meter.serving(folder) as url, meter.Relay(url) as relay:
        consume(shuffled(relay.url, manifest=manifest).batch(BATCH))
    yield Figure("steps, remote: fetched / data", relay.sent / size, "x", at_most=1.15)
    code = (
        f"steps = rm.open_tfds({str(folder)!r}, 'train').steps().shuffle(0, window=4)\n"
        "for batch in steps.batch(64): pass"
    )
    windows = 3 * 4 * 2 * size / EPISODES / 1e6  # a block here has two episodes at most
    detail = f"all columns; three windows are up to {windows:.0f} MB"
    yield Figure(
        "steps: peak memory",
        peak_megabytes(code),
        "MB",
        at_most=round(windows) + 256,
        detail=detail,
    )
