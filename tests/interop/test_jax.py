import runpy
import threading

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import recmill as rm
from recmill.interop import to_jax

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


@pytest.fixture
def sharding():
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))


def test_each_of_two_devices_gets_half_of_every_batch(numbers, sharding):
    batches = to_jax(numbers.batch(20).map(lambda b: b | {"scale": np.float32(2)}), sharding)
    total = jax.jit(lambda batch: batch["id"].sum() * batch["scale"])
    assert len(batches) == 5
    assert sum(map(total, batches)) == 9900
    parts = next(iter(batches))["id"].addressable_shards
    assert [part.device for part in parts] == jax.devices()
    assert [part.data.tolist() for part in parts] == [list(range(10)), list(range(10, 20))]


def test_batches_are_placed_ahead_but_the_state_is_not(numbers, monkeypatch, new_threads):
    placed, device_put = threading.Semaphore(0), jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda *a: (device_put(*a), placed.release())[0])

    def make():
        return numbers.shuffle().batch(10).map(lambda batch: batch["id"])

    batches = to_jax(make())
    loop = iter(batches)
    first = next(loop)
    assert all(placed.acquire(timeout=60) for _ in range(3))
    resumed = to_jax(make().prefetch(0))
    resumed.load_state_dict(batches.state_dict())
    assert [b.tolist() for b in [first, *resumed]] == [b.tolist() for b in make()]
    del loop
    assert not new_threads()


def test_an_integer_never_wraps_around():
    loader = rm.from_arrays({"key": [1, 2**40]}).batch(2)
    with pytest.raises(rm.SchemaError, match="'key' holds 1099511627776.*JAX_ENABLE_X64"):
        list(to_jax(loader))
    with enable_x64(True):
        assert [batch["key"].tolist() for batch in to_jax(loader)] == [[1, 2**40]]


def test_a_device_is_given_or_is_the_loops_default(numbers):
    second = jax.devices()[1]
    assert next(iter(to_jax(numbers.batch(4), second)))["x"].devices() == {second}
    with jax.default_device(second):
        assert next(iter(to_jax(numbers.batch(4))))["x"].devices() == {second}


def test_what_no_array_can_hold_stays_on_the_host(varied):
    dataset, columns = varied
    (batch,) = to_jax(dataset.batch(3))
    assert isinstance(batch["image"], jax.Array)
    assert (batch["name"].tolist(), batch["ids"].to_list()) == (columns["name"], columns["ids"])


def test_misuse_is_explained(numbers, sharding):
    with pytest.raises(ValueError, match=r"\(1,.*2 devices.*drop_remainder=True"):
        list(to_jax(numbers[:21].batch(10), sharding))
    with pytest.raises(TypeError, match="NamedSharding"):
        to_jax(numbers.batch(10), PartitionSpec("data"))


def test_jax_before_0_8_has_enable_x64_in_experimental(numbers, monkeypatch):
    monkeypatch.setitem(vars(jax.experimental), "enable_x64", enable_x64)
    monkeypatch.delattr(jax, "enable_x64", raising=False)
    adapter = runpy.run_path(to_jax.__code__.co_filename)
    assert next(iter(adapter["to_jax"](numbers.batch(2))))["id"].tolist() == [0, 1]
