"""Writes the fuzzers' first inputs: `seeds.py FOLDER`."""

import struct
import sys
from pathlib import Path

import numpy as np

import recmill as rm
from recmill.codec.tensor import serialize_tensor

KEYS = ["a", "label", "float_00", "image/object/bbox/xmin", "k" * 40]
VALUES = [
    1,
    -1,
    2**40,
    0.5,
    b"text",
    [1, 300, 2**62] * 9,
    [0.5] * 40,
    [b"", b"x"],
    [],
    np.ones((2, 2), np.uint8),
]
STEPS = [
    rm.Ragged([1, 2, 3], [0, 1, 1, 3]),
    rm.Ragged([0.5, 1.5], [0, 1, 2]),
    rm.Ragged([b"x"], [0, 1]),
]


def records(values):
    for shift in range(len(values)):
        rows = [
            {key: values[(shift + i * step) % len(values)] for i, key in enumerate(KEYS)}
            for step in (1, 1, 2)
        ]
        yield b"<>".join(map(rm.encode_example, rows))
        yield b"<>".join([rm.encode_example(rows[0])] * 3)


def frame(payload):
    return struct.pack("<Q", len(payload)) + b"CRC!" + payload + b"CRC!"


framed = [frame(b"") + frame(b"abc") * 3, frame(frame(b"nested")) + b"junk" + frame(bytes(2500))]
forged = [(struct.pack("<Q", 2100) + b"CRC!") * 9 + frame(bytes(2100))]
arrays = [
    np.ones(shape, dtype)
    for dtype in ["?", "i1", "i4", "u8", "f2", "f4", "c16"]
    for shape in [(), (2, 3), (0, 2)]
]
typed_lists = [
    bytes([8, dtype, 18, 4, 18, 2, 8, 5, field << 3 | 2, 4, 1, 2, 3, 4])
    for dtype, field in [(1, 5), (3, 7), (10, 11)]
]
rng = np.random.default_rng(0)
ids = [(top ** rng.random(400)).astype(np.int64) for top in (100, 2**16, 2**29, 2**62)]
# The length, group and item size; then the counts, sizes, sources and starts.
pieces = [[8, 3, 1], [2, 0, 3], [5, 3, 0, 1, 6], [0, 1, 0, 1, 1], [0, 17, 20, 2, 9]]
SEEDS = {
    "framing": framed,
    "salvage": framed + forged,
    "ranges": [
        each + struct.pack("<3HB", start, 3000, 3000, flags)
        for each in framed + forged
        for start, flags in [(0, 1), (5, 0)]
    ],
    "pack": [b"<>".join(map(bytes, [*pieces, range(40), range(99, 140)]))],
    "example": records(VALUES),
    "sequence": records(STEPS + VALUES[:2]),
    "vectors": [rm.encode_example({"a": each}) for each in [*ids, ids[1] - 2]],
    "scalars": [b"<>".join([key.encode(), b"", bytes(70), bytes(range(117))]) for key in KEYS],
    "splice": records(STEPS + VALUES),
    "tensor": [*map(serialize_tensor, [*arrays, np.array([b"a", b""], object)]), *typed_lists],
    "idx": [b"0 16\n16 100\r\n116 9223372036854775000\n"],
}

for target, inputs in SEEDS.items():
    (folder := Path(sys.argv[1], target)).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(data)
