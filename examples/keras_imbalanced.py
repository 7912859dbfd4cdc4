"""Find rare eights among scikit-learn's handwritten digits, with and without an exact mix.

Needs Keras (any backend) and scikit-learn.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

import recmill as rm
from recmill import interop

EPOCHS = 4


def write_digits(folder: Path) -> None:
    """A training set with 30 eights among 1,100 digits, and a test set as it comes."""
    pixels, digits = load_digits(return_X_y=True)
    rows = rm.from_arrays({"pixels": pixels / 16, "is_eight": digits == 8})
    train, is_eight = rows[:1200], digits[:1200] == 8
    rm.write(folder / "common.tfrecord", train[~is_eight])
    rm.write(folder / "rare.tfrecord", train[is_eight][:30])
    rm.write(folder / "test.tfrecord", rows[1200:])


def train(loader: rm.Loader, test: rm.Dataset) -> float:
    """The mean of the two classes' recall on the test set; guessing gets 0.5."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]
    )
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    validation = interop.to_keras(test.batch(256), x="pixels", y="is_eight")
    batches = interop.to_keras(loader, x="pixels", y="is_eight")
    model.fit(batches, validation_data=validation, epochs=EPOCHS, verbose=0)

    guessed = model.predict(validation, verbose=0)[:, 0] > 0.5
    truth = np.concatenate([batch["is_eight"] for batch in test.batch(256)]) == 1
    return (guessed[truth].mean() + (~guessed[~truth]).mean()) / 2


with tempfile.TemporaryDirectory() as scratch:
    write_digits(Path(scratch))
    common, rare, test = (rm.open(f"{scratch}/{n}.tfrecord") for n in ("common", "rare", "test"))

    plain = rm.concat([common, rare]).shuffle(seed=0).batch(48)
    # Each batch has 24 of each. The eights restart, shuffled anew, whenever they run out.
    mixed = rm.mix([common.shuffle(seed=0), rare.shuffle(seed=0)], [24, 24], until=len(plain))

    scores = {"as stored": train(plain, test), "mixed 24:24": train(mixed, test)}
    for name, score in scores.items():
        print(f"{name}: balanced accuracy {score:.3f}")
