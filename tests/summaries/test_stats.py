import functools
import json
import operator
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill.summaries.stats.sketches import MOST_BINS, MOST_DISTINCT, Spread


@pytest.fixture
def short_runs(monkeypatch):
    """Makes a few kilobytes take the many runs and threads that a large file does."""
    monkeypatch.setattr("recmill.tfrecord.streams.BLOCK_BYTES", 16_000)
    monkeypatch.setattr("recmill.summaries.stats.job._RUN_BYTES", 20_000)


def check(summary, values):
    assert (summary.count, summary.min, summary.max) == (len(values), min(values), max(values))
    assert summary.mean == pytest.approx(np.mean(values, dtype=float))
    assert summary.std == pytest.approx(np.std(values, dtype=float))
    assert summary.counts == np.histogram(values, summary.edges)[0].tolist()


def test_the_figures_equal_those_of_tensorflows_parse(tf, tmp_path, short_runs):
    rng = np.random.default_rng(0)
    rows = [
        {
            "x": rng.integers(1000) / 8 * (1 + number // 500),
            "ids": rng.integers(-50, number + 1, rng.integers(5)),
            "word": f"w{rng.geometric(0.3)}" if number % 3 else None,
        }
        for number in range(3000)
    ]
    paths = rm.write(tmp_path / "a.tfrecord", rows, shards=2).paths
    kinds = {"x": tf.float32, "ids": tf.int64, "word": tf.string}
    records = list(rm.read_records(paths))
    parsed = tf.io.parse_example(records, {n: tf.io.RaggedFeature(k) for n, k in kinds.items()})
    found = rm.stats(paths, top=3)
    check(found.record_sizes, list(map(len, records)))
    check(found.features["ids"].lengths, parsed["ids"].row_lengths().numpy())
    assert [(file.path, file.records) for file in found.files] == [(p, 1500) for p in paths]
    assert [each.present for each in found.features.values()] == [3000, 2000, 3000]
    for name, ragged in parsed.items():
        feature, values = found.features[name], ragged.values.numpy().tolist()
        check(feature.sizes or feature.values, list(map(len, values)) if feature.sizes else values)
        counts = Counter(values)
        assert (feature.distinct, feature.commonest_error) == (len(counts), 0)
        assert feature.commonest == sorted(counts.items(), key=lambda c: (-c[1], c[0]))[:3]


INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-100, 100)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(("numbers", "dtype"), [(INTEGERS, np.int64), (FLOATS, np.float32)])
@given(data=st.data())
def test_a_histogram_is_exact_however_the_values_arrive(numbers, dtype, data):
    parts = data.draw(st.lists(st.lists(numbers, min_size=1, max_size=4), min_size=1, max_size=4))
    values = [value for part in parts for value in part]
    spreads = [Spread.of(np.array(part, dtype)) for part in parts]
    summary = functools.reduce(operator.add, spreads).summary()
    bins = zip(summary.edges, summary.edges[1:], strict=False)
    assert summary.counts == [sum(low <= value < high for value in values) for low, high in bins]
    assert sum(summary.counts) == len(values)
    assert len(summary.counts) <= MOST_BINS
    assert (dtype(summary.min), dtype(summary.max)) == (min(values), max(values))


@pytest.mark.parametrize("form", [int, lambda n: b"%d" % n], ids=["numbers", "strings"])
def test_approximate_counts_keep_to_their_bound_and_are_marked(form, tmp_path, short_runs, cli):
    values = list(map(form, np.random.default_rng(0).zipf(1.1, 30_000) % 10**9))
    (path,) = rm.write(tmp_path / "a", {"v": values}).paths
    feature, counts = rm.stats(path).features["v"], Counter(values)
    assert feature.distinct is None
    assert 0 < feature.commonest_error <= len(values) / MOST_DISTINCT
    assert [value for value, _ in feature.commonest[:5]] == [v for v, _ in counts.most_common(5)]
    for value, count in feature.commonest:
        assert count <= counts[value] <= count + feature.commonest_error
    printed = cli("stats", path).out
    assert "(~" in printed
    assert "~ marks an approximate" in printed


def test_the_result_is_the_same_for_any_number_of_threads(write, short_runs, monkeypatch):
    path = write({"x": n**0.5, f"rare_{n // 700}": n % 7} for n in range(6000))
    results = []
    for threads in "13":
        monkeypatch.setenv("RECMILL_THREADS", threads)
        results.append(rm.stats(path))
    assert results[0] == results[1]
    assert results[0].features["rare_8"].present == 400


def test_the_figures_are_the_same_however_the_file_is_read(tmp_path, short_runs, monkeypatch):
    rm.write(tmp_path / "a", {"x": np.random.default_rng(0).lognormal(0, 3, 20_000)})
    rm.merge(tmp_path / "a", tmp_path / "a.gz")
    due = rm.stats(tmp_path / "a").features
    assert rm.stats(tmp_path / "a.gz").features == due
    for size in (5_000, 70_000):
        monkeypatch.setattr("recmill.tfrecord.streams.BLOCK_BYTES", size)
        assert rm.stats(tmp_path / "a").features == due


def test_late_features_late_kinds_and_other_messages_are_all_counted(write, short_runs, cli):
    late = [{"x": 2, "late": "a"}, b"not a message", {"x": [0.5, 1.5]}, {"x": 3}]
    path = write([{"x": 0.5}] * 3000 + late)
    found = rm.stats(path)
    assert (found.records, found.other_records, found.first_other.record) == (3004, 1, 3001)
    assert {name: (each.kind, each.present) for name, each in found.features.items()} == {
        "late": ("bytes", 1),
        "x": ("float32", 3001),
        "x:int64": ("int64", 2),
    }
    assert found.features["x"].commonest == [(0.5, 3001), (1.5, 1)]
    assert "x has more than one kind" in cli("stats", path).out


def test_nans_and_infinities_stay_out_of_the_range_and_the_json_is_strict(write, cli):
    path = write([{"x": [0.1, np.nan, np.inf, -np.inf, np.nan], "all": np.nan, "big": 2**63 - 1}])
    found = json.loads(cli("stats", path, "--json").out, parse_constant=pytest.fail)["features"]
    assert (found["x"]["nan"], found["x"]["infinite"], found["x"]["values"]["max"]) == (2, 2, 0.1)
    assert (found["all"]["values"], found["all"]["nan"]) == (None, 1)
    assert found["big"]["commonest"] == [[2**63 - 1, 1]]
    assert "x has 2 NaNs and 2 infinite values" in cli("stats", path).out


@pytest.mark.parametrize("odd", [[], [b"other"]], ids=["by batch", "by row"])
def test_feature_lists_and_empty_features(write, odd):
    schema = {"s": rm.VarLen("int64"), "s:steps": rm.Sequence(rm.VarLen("float32"), key="s")}
    rows = [{"s": [], "s:steps": [[1.0, 2.0], []]}, {"s:steps": [[6.0]]}, {"s": [4], "s:steps": []}]
    context, steps = rm.stats(write(rows + odd, schema=schema)).features.values()
    assert (context.present, steps.present, steps.key) == (2, 2, "s")
    check(context.lengths, [0, 1])
    check(steps.steps, [2, 1])
    check(steps.lengths, [2, 0, 1])
    check(steps.values, [1, 2, 6])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint64", "float16", "float64"])
def test_a_tensors_elements_are_described(write, dtype):
    arrays = [np.array([[0, 1], [100, -100]]).astype(dtype), np.ones((3, 1), dtype)]
    paths = [write([{"t": array}], f"{number}") for number, array in enumerate(arrays)]
    assert rm.stats(paths[0]).features["t"].shape == (2, 2)
    feature = rm.stats(paths).features["t"]
    assert (feature.dtype, feature.shape, feature.content) == (dtype, None, ["tensor"])
    check(feature.values, [v + 0 for array in arrays for v in array.ravel().tolist()])
    plain = write([{"t": b"text"}])
    for order in ([*paths, plain], [plain, *paths]):
        feature = rm.stats(order).features["t"]
        assert (feature.dtype, feature.values, feature.sizes.count) == (None, None, 3)


def test_long_strings_are_measured_but_not_counted(write, encoded):
    feature = rm.stats(write([{"i": encoded(9, 9, "JPEG")}] * 2)).features["i"]
    assert (feature.content, feature.distinct, feature.commonest) == (["JPEG"], None, [])


def test_many_sparse_features_and_their_limit(write, monkeypatch):
    paths = [write([{f"{name}{n}": n} for n in range(600)], name) for name in "ab"]
    assert rm.stats(paths).features["b599"].commonest == [(599, 1)]
    monkeypatch.setenv("RECMILL_MAX_FEATURES", "1000")
    with pytest.raises(rm.SchemaError, match="more than 1000 distinct features"):
        rm.stats(paths)


def test_columns_and_progress(write):
    path, calls = write([{"label": 1, "x": 2}]), []
    found = rm.stats(path, columns=["label"], progress=lambda *call: calls.append(call))
    assert (list(found.features), calls) == (["label"], [(path.stat().st_size,) * 2])
    with pytest.raises(rm.SchemaError, match="no record has 'lable'.*'label'"):
        rm.stats(path, columns=["lable"])


def test_damage_is_an_error_with_its_place(write):
    path = write([{"x": 1}] * 3)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(rm.CorruptRecordError, match="record 2.*cut"):
        rm.stats(path)
