"""What needs an interpreter of its own. Imports are slow, so each one checks several things."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROUND_TRIP = """
rm.write(sys.argv[1], {"id": list(range(6)), "label": 0})
loader = rm.open(sys.argv[1]).shuffle().batch(6)
"""

TRAIN = """
import keras
assert sum(batch["id"].sum() for batch in rm.interop.to_torch(loader.repeat(2))) == 30
assert sum(batch["id"].numpy().sum() for batch in rm.interop.to_tf(loader.repeat(2))) == 30
model = keras.Sequential([keras.layers.Dense(1)])
model.compile(loss="mse")
batches = rm.interop.to_keras(loader, x=lambda batch: batch["id"][:, None] / 6, y="label")
model.fit(batches, epochs=2, verbose=0)
print(keras.backend.backend(), "ends at epoch", batches.epoch)
"""


@pytest.mark.needs("keras", "tensorflow", "torch")
def test_recmill_first_then_the_ddp_example_and_a_changed_keras_on_torch(
    python, tmp_path, monkeypatch
):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    source = f"""
import runpy, sys
import recmill as rm
from recmill import interop
{ROUND_TRIP}
assert not sys.modules.keys() & "jax keras pandas polars pyarrow ray tensorflow torch".split()
sys.modules["pyarrow"] = None
try:
    interop.to_arrow
except ImportError as error:
    print(error, flush=True)
del sys.modules["pyarrow"]

runpy.run_path(sys.argv[2], run_name="__main__")

import tensorflow
from keras.src.trainers.epoch_iterator import EpochIterator
EpochIterator.reset.__code__ = EpochIterator.reset.__code__.replace(co_qualname="renamed")
loader = rm.open(sys.argv[1]).batch(2)
{TRAIN}
"""
    example = Path(__file__).parents[2] / "examples" / "torch_ddp_resume.py"
    printed = python(source, tmp_path / "a", example, timeout=280)
    assert "pip install 'recmill[arrow]'" in printed
    assert "resumed.pt: at epoch 1, step 8" in printed
    assert "same weights: True" in printed
    assert float(re.search(r"accuracy: (.*)", printed)[1]) > 0.8
    assert "torch ends at epoch 2" in printed


@pytest.mark.needs("jax", "keras", "tensorflow", "torch")
def test_recmill_last_and_keras_on_jax(python, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    source = f"""
import sys, torch, tensorflow, recmill as rm
{ROUND_TRIP}
{TRAIN}
"""
    assert "jax ends at epoch 2" in python(source, tmp_path / "a", timeout=250)


@pytest.mark.needs("torch")
def test_two_ranks_are_killed_and_one_resumes_from_a_bucket():
    example = Path(__file__).parents[2] / "examples" / "ddp_from_bucket.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert "two ranks exited with [-9, -9]" in done.stdout
    assert "resumed after step 30, and ended at step 50" in done.stdout
    assert "same global batches: True" in done.stdout


@pytest.mark.needs("torch")
def test_a_robot_policy_learns_and_resumes_without_tensorflow():
    example = Path(__file__).parents[2] / "examples" / "robot_policy.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    first, last = map(float, re.search(r"from (\S+) to (\S+)", done.stdout).groups())
    assert last < first / 4
    assert "resumed as if unbroken: True\nimported TensorFlow: False" in done.stdout
