"""What needs an interpreter of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROUND_TRIP = """
rm.write(sys.argv[1], {"id": list(range(6)), "label": 0})
loader = rm.open(sys.argv[1]).shuffle().batch(6)
"""


def test_nothing_imports_a_framework_until_it_is_used(python, tmp_path):
    source = f"""
import sys
import recmill as rm
from recmill import interop
{ROUND_TRIP}
assert not sys.modules.keys() & "jax keras pandas polars pyarrow ray tensorflow torch".split()
sys.modules["pyarrow"] = None
try:
    interop.to_arrow
except ImportError as error:
    print(error)
"""
    assert "pip install 'recmill[arrow]'" in python(source, tmp_path / "a")


@pytest.mark.parametrize(
    ("imports", "backend"),
    [("recmill as rm, tensorflow, torch", "torch"), ("torch, tensorflow, recmill as rm", "jax")],
)
def test_either_import_order_and_the_other_keras_backends(
    python, tmp_path, monkeypatch, imports, backend
):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    source = f"""
import sys, {imports}, keras
{ROUND_TRIP}
assert sorted(next(iter(rm.interop.to_torch(loader.repeat(2))))["id"]) == list(range(6))
assert sorted(next(iter(rm.interop.to_tf(loader.repeat(2))))["id"].numpy()) == list(range(6))
model = keras.Sequential([keras.layers.Dense(1)])
model.compile(loss="mse")
batches = rm.interop.to_keras(loader, x=lambda batch: batch["id"][:, None] / 6, y="label")
model.fit(batches, epochs=2, verbose=0)
print(keras.backend.backend(), batches.epoch)
"""
    assert python(source, tmp_path / "a", timeout=250).split() == [backend, "2"]


def test_the_ddp_example_resumes_to_the_same_weights():
    example = Path(__file__).parents[2] / "examples" / "torch_ddp_resume.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=250)
    assert done.returncode == 0, done.stderr
    assert "resumed.pt: at epoch 1, step 8" in done.stdout
    assert "same weights: True" in done.stdout
    assert float(re.search(r"accuracy: (.*)", done.stdout)[1]) > 0.8
