"""The table jobs as a TensorFlow user writes them after tuning."""

from benchmarks import workloads
from benchmarks.workloads import tensorflow

_READ_BUFFER = 4 << 20


def dataset(paths, compression=""):
    return tensorflow().data.TFRecordDataset(paths, compression, buffer_size=_READ_BUFFER)


def records(paths, compression=""):
    """Crossing into Python a batch at a time is several times as fast as a record at a time."""
    for batch in dataset(paths, compression).batch(1024).prefetch(2):
        yield from batch.numpy()


def table_spec():
    tf = tensorflow()
    kinds = dict.fromkeys(workloads.FLOATS, tf.float32) | dict.fromkeys(workloads.INTS, tf.int64)
    return {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}


def clicks_spec():
    tf = tensorflow()
    return {
        **dict.fromkeys(workloads.CLICK_LISTS, tf.io.VarLenFeature(tf.int64)),
        **dict.fromkeys(workloads.CLICK_TEXTS, tf.io.FixedLenFeature([], tf.string, b"")),
        **dict.fromkeys(workloads.CLICK_SCORES, tf.io.FixedLenFeature([], tf.float32, 0.0)),
    }


def parse(batches, spec):
    tf = tensorflow()
    parsed = batches.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE)
    return parsed.prefetch(tf.data.AUTOTUNE)


def write(path, lists):
    """One message, whose values are overwritten for each row. `lists` are Python lists."""
    tf = tensorflow()
    message = tf.train.Example.FromString(
        workloads.example({name: v[:1] for name, v in lists.items()})
    )
    features = [message.features.feature[name] for name in lists]
    cells = [getattr(feature, feature.WhichOneof("kind")).value for feature in features]
    with tf.io.TFRecordWriter(path) as out:
        for row in zip(*lists.values()):  # noqa: B905
            for cell, value in zip(cells, row):  # noqa: B905
                cell[0] = value
            out.write(message.SerializeToString())


def merge(paths, output):
    with tensorflow().io.TFRecordWriter(output) as out:
        for record in records(paths):
            out.write(record)


def add_field(path, output, compression=""):
    """Two messages back to back parse as one, so nothing is decoded."""
    tf = tensorflow()
    addition = tf.train.Example.FromString(workloads.example({"pred": [0.0]}))
    cell = addition.features.feature["pred"].float_list.value
    with tf.io.TFRecordWriter(output, compression) as out:
        for number, record in enumerate(records(path, compression)):
            cell[0] = number
            out.write(record + addition.SerializeToString())


def mix(paths):
    tf = tensorflow()
    pairs = zip(paths, workloads.MIX_COUNTS, strict=True)
    parts = tuple(dataset(path).shuffle(20_000).batch(count) for path, count in pairs)
    return parse(
        tf.data.Dataset.zip(parts).map(lambda *batches: tf.concat(batches, 0)), table_spec()
    )
