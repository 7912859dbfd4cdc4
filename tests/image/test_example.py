from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "cifar_from_memory.py"


@pytest.mark.needs("jax")
def test_the_model_learns_on_two_devices(python):
    *_, parts, accuracy = python(EXAMPLE.read_text(), timeout=280).splitlines()
    assert parts == "parts of a batch: [(32, 24, 24, 3), (32, 24, 24, 3)]"
    assert float(accuracy.removeprefix("accuracy: ")) > 0.9
