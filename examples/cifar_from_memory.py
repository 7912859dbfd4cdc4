"""Pick samples from three CIFAR-style dictionaries, augment them, and train on two devices.

The pictures are drawn here, so nothing is downloaded, and nothing touches the disk.
"""

import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import recmill as rm
from recmill import image, interop

CLASSES = ["bars", "columns", "checks", "rings"]


def make_dictionary(seed, rows=1000):
    """As CIFAR-10's files have it: bytes for keys, and each row three planes of 32x32."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=rows)
    centres, pitches = rng.uniform(8, 24, (2, rows, 1, 1)), rng.uniform(0.8, 1.3, (rows, 1, 1))
    y, x = (np.indices((32, 32))[:, None] - centres) * pitches
    patterns = [np.sin(y), np.sin(x), np.sin(y) * np.sin(x), np.sin(np.hypot(y, x))]
    shades = np.choose(labels[:, None, None], patterns)[:, None]
    planes = 128 + shades * rng.uniform(20, 90, (rows, 3, 1, 1))
    planes += rng.normal(0, 25, planes.shape)
    return {b"data": planes.clip(0, 255).astype(np.uint8).reshape(rows, -1), b"labels": labels}


first, second, third = (rm.from_arrays(make_dictionary(seed)) for seed in range(3))
no_rings = second.filter(lambda batch: batch["labels"] != CLASSES.index("rings"), ["labels"])
train = rm.concat([first[:800], no_rings, third[np.arange(0, 1000, 2)]])
test = first[800:]

planes = image.FromCHW((3, 32, 32))
augment = image.Pipeline(
    "data",
    [
        planes,
        image.Cast("float32"),
        image.RandomCrop(24, 24),
        image.RandomFlip(),
        image.RandomBrightness(63),
        image.RandomContrast(0.2, 1.8),
        image.Standardize(),
    ],
)
centre = image.Pipeline("data", [planes, image.CenterCrop(24, 24), image.Standardize()])
train_loader = train.shuffle(seed=0).batch(64, drop_remainder=True).random_map(augment, seed=0)
test_loader = test.batch(len(test)).map(centre)

# Each device gets its part of every batch, and a copy of the weights.
mesh = Mesh(jax.devices(), ("rows",))
by_rows = NamedSharding(mesh, PartitionSpec("rows"))
weights = {
    "filters": np.random.default_rng(0).normal(0, 0.1, (4 * 4 * 3, 32)).astype(np.float32),
    "classes": np.zeros((32, len(CLASSES)), np.float32),
}
weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))


def logits(weights, images):
    """Filters over 4x4 patches, averaged over the image."""
    patches = images.reshape(-1, 6, 4, 6, 4, 3).swapaxes(2, 3).reshape(-1, 36, 4 * 4 * 3)
    return jax.nn.relu(patches @ weights["filters"]).mean(axis=1) @ weights["classes"]


def loss(weights, batch):
    log_odds = jax.nn.log_softmax(logits(weights, batch["data"]))
    return -jnp.mean(jnp.sum(log_odds * jax.nn.one_hot(batch["labels"], len(CLASSES)), axis=1))


@jax.jit
def train_step(weights, batch):
    value, gradients = jax.value_and_grad(loss)(weights, batch)
    return jax.tree.map(lambda weight, slope: weight - 0.3 * slope, weights, gradients), value


@jax.jit
def accuracy(weights, batch):
    return jnp.mean(logits(weights, batch["data"]).argmax(axis=1) == batch["labels"])


for epoch in range(6):
    losses = []
    for batch in interop.to_jax(train_loader, by_rows):
        weights, value = train_step(weights, batch)
        losses.append(float(value))
    print(f"epoch {epoch}: loss {np.mean(losses):.3f}")

print("parts of a batch:", [shard.data.shape for shard in batch["data"].addressable_shards])
(held_out,) = interop.to_jax(test_loader, by_rows)
print(f"accuracy: {accuracy(weights, held_out):.2f}")
