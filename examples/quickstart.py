"""Write three files, merge them, add a field, and print batches mixed 300/100/100."""

import tempfile
from pathlib import Path

import numpy as np

import recmill as rm

rng = np.random.default_rng(0)

with tempfile.TemporaryDirectory() as scratch:
    parts, scored = Path(scratch, "parts"), Path(scratch, "scored")
    for label, (name, rows) in enumerate({"neg": 900, "pos1": 300, "pos2": 300}.items()):
        rm.write(parts / f"{name}.tfrecord", {"x": rng.random((rows, 4)), "label": label})

    merged = rm.merge(parts, Path(scratch, "all.tfrecord.gz"))
    print(f"merged {merged.records} records")

    rm.add_field(parts, scored, lambda batch: {"pred": batch["x"].mean(axis=1)}, columns=["x"])
    print(rm.open(scored).schema)

    sources = [rm.open(scored / f"{name}.tfrecord").shuffle() for name in ("neg", "pos1", "pos2")]
    for batch in rm.mix(sources, counts=[300, 100, 100]):
        print(np.bincount(batch["label"]), batch["label"][:10], batch["pred"][:2])
