"""The commands that look at data, and `verify` and `manifest`, on a TFDS folder."""

import json
import shutil
import zlib

import meter
import numpy as np
import pytest
import tfds_by_hand as hand

import recmill as rm

FIRST, SECOND = (f"robot-train.tfrecord-0000{n}-of-00002" for n in range(2))
TEST = "robot-test.tfrecord-00000-of-00001"


@pytest.fixture
def robot(tmp_path):
    return hand.robot(tmp_path / "robot/1.0.0")


@pytest.fixture(params=["version", "above", "web"])
def place(request, robot):
    if request.param != "web":
        yield robot if request.param == "version" else robot.parent
        return
    with meter.serving(robot.parent) as url:
        yield f"{url}/1.0.0"


def lines(printed):
    return list(map(json.loads, printed.out.splitlines()))


def squeezed(printed):
    return [" ".join(line.split()) for line in printed.out.splitlines()]


def test_count_reads_no_data(cli, robot, place):
    for name in (FIRST, SECOND, TEST):
        (robot / name).write_bytes(bytes((robot / name).stat().st_size))
    assert cli("count", place) == (
        "8\n",
        "recmill: warning: the TFDS splits 'test', 'train' are read as one dataset; "
        "--split picks one\n",
    )
    assert cli("count", place, "--split", "all") == ("8\n", "")
    (found,) = lines(cli("count", place, "--split", "train[2:5]+test", "--json"))
    counts = [(each["path"].rpartition("/")[2], each["records"]) for each in found["files"]]
    assert (found["records"], counts) == (5, [(FIRST, 1), (SECOND, 2), (TEST, 2)])


def test_a_reader_of_plain_files_points_to_the_version(robot):
    with pytest.raises(FileNotFoundError, match="name a version's folder in it.*rm.open_tfds"):
        rm.open(robot.parent)


def test_count_is_true_after_the_shards_alone_have_changed(cli, robot):
    rm.edit(robot / FIRST, robot / FIRST, where=lambda batch: batch["id"] > 0, overwrite=True)
    rm.add_field(robot / TEST, robot / TEST, {"x": 1}, overwrite=True)
    assert (cli("count", robot).out, cli("count", robot, "--split", "test").out) == ("7\n", "2\n")
    assert "has 2 records, but" in cli("count", robot, "--split", "train", code=1).err
    info = robot / "dataset_info.json"
    info.write_text(info.read_text().replace("numBytes", "unknown"))
    assert cli("count", robot).out == "7\n"


def test_the_dataset_info_of_another_tool_means_nothing(cli, tmp_path):
    rm.write(tmp_path / "a.tfrecord", {"x": [1]})
    (tmp_path / "dataset_info.json").write_text('{"splits": {"train": {"num_examples": 1}}}')
    assert (cli("count", tmp_path), cli("verify", tmp_path).err) == (("1\n", ""), "")


def test_verify_misses_features_json_only_if_tfds_wrote_one(robot):
    (robot / "features.json").unlink()
    assert rm.verify(robot, parse=True).ok
    info = robot / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    assert [fault.path for fault in rm.verify(robot).faults] == [str(robot / "features.json")]


def test_head_shows_shapes_and_names_and_says_which_splits(cli, place):
    printed = cli("head", place, "-n", 2)
    assert (squeezed(printed)[0], printed.err) == ("robot 1.0.0, splits train, test", "")
    assert squeezed(printed)[-5:] == [
        "grid uint8[2, 2] 1, 1, 2, 3",
        "id int32 1",
        "steps/action 2 steps of float32[2] [1.5, 1.5], [1.5, 1.5]",
        "steps/done 2 steps of bool False, True",
        "task label 1 'place'",
    ]
    printed = cli("head", place, "-n", 1, "--split", "test", "-c", "steps,id")
    names = [line.split()[0] for line in squeezed(printed)[3:]]
    assert (names, printed.err) == (["steps/action", "steps/done", "id"], "")


def test_cat_has_true_shapes_only_with_a_split(cli, robot):
    rows = lines(cli("cat", robot, "--split", "train[4:]+test[:1]"))
    assert [row["id"] for row in rows] == [4, 5, 6]
    assert rows[0] == {
        "id": 4,
        "steps/action": [[4.5, 4.5], [4.5, 4.5]],
        "steps/done": [False, True],
        "grid": [[4, 1], [2, 3]],
        "task": 0,
        "task:name": "pick",
    }
    assert lines(cli("head", robot, "--json", "-n", 1, "--split", "train[4:]")) == rows[:1]


@pytest.mark.parametrize(
    "command", ["cat", "count --json", "head --json", "schema --json", "stats --json"]
)
def test_what_programs_parse_is_as_for_the_bare_shards(cli, robot, command):
    assert cli(*command.split(), robot).out == cli(*command.split(), robot / "*tfrecord*").out


def test_the_schema_reads_the_shards(cli, robot, tmp_path):
    (tmp_path / "s.json").write_text(saved := cli("schema", robot, "--split", "all", "--json").out)
    assert json.loads(saved)["labels"] == {"task": ["pick", "place"]}
    dataset = rm.open(robot / FIRST, tmp_path / "s.json")
    assert (dataset[2]["steps/action"].shape, dataset[2]["grid"].shape) == ((3, 2), (2, 2))
    printed, names = cli("schema", robot), {"rm": rm}
    exec(printed.out, names)
    assert (names["schema"], printed.err) == (dataset.schema, "")
    assert printed.out.startswith("# robot 1.0.0, splits train, test\n")
    assert "# label: 'pick', 'place'" in printed.out


def test_stats_cover_the_split_with_true_types(cli, robot):
    found = rm.stats(robot, split="train[1:5]", columns=["steps", "task"])
    action, task = found.features["steps/action"], found.features["task"]
    assert [file.records for file in found.files] == [2, 2]
    assert (action.dtype, action.shape, action.steps.mean) == ("float32", (2,), 2)
    assert (action.values.min, action.values.max, task.labels) == (1.5, 4.5, ["pick", "place"])
    (plain,) = lines(cli("stats", robot, "--split", "test", "--json"))
    assert plain["features"]["task"]["commonest"] == [[0, 1], [1, 1]]
    assert plain["features"]["task"]["labels"] == ["pick", "place"]
    printed = cli("stats", robot)
    assert printed.err == ""
    assert squeezed(printed)[-1].endswith("0 'pick' (50%), 1 'place' (50%)")
    assert "float32[2] 100% 1..3 steps of 2" in squeezed(printed)[-3]


def test_encoded_and_nested_features_are_one_feature_each(cli, tmp_path):
    features = {"x": hand.tensor("float64", -1, -1, encoding="zlib"), "u": hand.tensor("uint64")}
    features["n"] = hand.sequence(hand.sequence({"classLabel": {"numClasses": "2"}}))
    features["o"] = hand.tensor("float64", 2, optional=True)
    data = {"x/shape": [[1, 2]], "x/value": [zlib.compress(np.array([0.1, 7]).tobytes())], "u": -1}
    data |= {"n/ragged_flat_values": [[1, -1, 0]], "n/ragged_row_lengths_0": [[2, 1]], "more": 5}
    folder = hand.write(tmp_path, features, data)
    (folder / "n.labels.txt").write_text("a\nb\n")
    assert lines(cli("cat", folder, "--split", "train", "-c", "x,u,n")) == [
        {"x": [[0.1, 7]], "u": 2**64 - 1, "n": [[1, -1], [0]], "n:name": [["b", None], ["a"]]}
    ]
    found = rm.stats(folder, split="train").features
    assert (list(found), found["x"].values.min) == (["more", "n", "u", "x"], 0.1)
    assert (found["u"].commonest, found["x"].shape) == ([(2**64 - 1, 1)], (None, None))
    assert squeezed(cli("head", folder))[3:] == [
        "more int64 5",
        "n 2 steps of lists of label [1 'b', -1], [0 'a']",
        f"u uint64 {2**64 - 1}",
        "x float64[1, 2] 0.1, 7.0",
    ]
    exec(cli("schema", folder).out, names := {"rm": rm})
    assert rm.open(folder, names["schema"])[0]["o"].tolist() == [-np.inf] * 2
    cli("report", folder, "-o", tmp_path / "r.html")


def test_the_report_has_the_gallery_and_the_classes(cli, tmp_path, encoded):
    image = {"image": {"shape": {"dimensions": ["8", "8", "3"]}, "dtype": "uint8"}}
    features = {"steps": hand.sequence(hand.group(eye=image))}
    features["task"] = {"classLabel": {"numClasses": "2"}}
    data = {"steps/eye": [[encoded(8, 8)] * 2] * 3, "task": [1, 1, 0]}
    folder = hand.write(tmp_path / "toy", features, data)
    (folder / "task.labels.txt").write_text("pick\n<place>\n")
    printed = cli("report", folder, "-o", tmp_path / "r.html", "--split", "train[:2]", "--json")
    assert (lines(printed)[0]["records"], printed.err) == (2, "")
    page = (tmp_path / "r.html").read_text()
    assert page.count("<b>&lt;place&gt;</b>") == page.count("<img") == 2
    for text in ("Class balance", "toy, split train[:2]", "2 steps of image uint8[8, 8, 3]"):
        assert text in page


def test_the_gallery_tells_cameras_apart(cli, tmp_path, encoded):
    features = {"steps/observation/wrist": {"image": {}}}
    hand.write(tmp_path / "toy", features, {key: [encoded(8, 8)] for key in features})
    cli("report", tmp_path / "toy", "-o", tmp_path / "r.html")
    assert '<b title="steps/observation/wrist">wrist</b>' in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("command", ["count", "head", "cat", "schema", "stats", "report -o r.html"])
def test_a_split_of_anything_else_is_an_error(cli, robot, command, monkeypatch):
    monkeypatch.chdir(robot.parent)
    for paths in ([robot / FIRST], [robot, robot]):
        printed = cli(*command.split(), *paths, "--split", "train", code=2)
        assert "--split needs one path, of a TFDS folder" in printed.err
    assert "only 'train', 'test'" in cli(*command.split(), robot, "--split", "val", code=2).err
    if command.split()[0] in ("head", "cat", "report"):
        (robot / "s.json").write_text(cli("schema", robot, "--json").out)
        printed = cli(
            *command.split(), robot, "--split", "test", "--schema", robot / "s.json", code=2
        )
        assert "--split or --schema" in printed.err


def test_a_folder_with_data_of_its_own_is_not_taken_for_its_versions(cli, robot):
    rm.write(robot.parent / "own.tfrecord", {"x": [1]})
    assert cli("count", robot.parent).out == "1\n"


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json", "task.labels.txt"])
def test_unreadable_metadata_stops_only_splits_and_verify(cli, robot, name, tmp_path):
    (robot / name).write_bytes(b"{\xff")
    assert cli("count", robot).out == "8\n"
    for command in ("head", "schema", "stats", f"report -o {tmp_path}/r.html"):
        assert f"as they are: {robot / name}" in cli(*command.split(), robot).err
    assert name in cli("cat", robot, "--split", "train", code=1).err
    (found,) = lines(cli("verify", robot, "--json", code=1))
    assert [f["path"] for f in found["files"] if f["faults"]] == [str(robot / name)]
    assert found["records"] == 8


def test_records_that_do_not_fit_are_shown_as_stored_without_a_split(cli, robot):
    rm.add_field(robot / SECOND, robot / SECOND, {"id": "text"}, replace=True, overwrite=True)
    printed = cli("head", robot, "-n", 4, "-c", "id")
    assert (squeezed(printed)[-1], "features.json" in printed.err) == ("id bytes 'text'", True)
    assert "id has more than one kind" in cli("stats", robot).out
    for command in ("head", "cat", "stats"):
        assert f"{SECOND}, record 0" in cli(command, robot, "--split", "train", code=1).err


def test_part_of_a_download_can_be_looked_at(cli, robot):
    (robot / FIRST).unlink()
    printed = cli("head", robot, "-n", 1, "-c", "id")
    assert (squeezed(printed)[-1], FIRST in printed.err) == ("id int32 3", True)
    assert cli("count", robot).out == "5\n"
    assert FIRST in cli("count", robot, "--split", "train", code=1).err


@pytest.mark.filterwarnings("error")
def test_verify_finds_missing_short_and_stray_shards(robot, place):
    assert (rm.verify(place, parse=True).ok, rm.verify(place).records) == (True, 8)
    shutil.copy(robot / TEST, robot / FIRST)
    (robot / TEST).rename(robot / "robot-test.tfrecord-00000-of-00004")
    rm.write(robot / "notes.tfrecord", {"x": [1]})
    faults = {f.path.rpartition("/")[2]: f.cause for f in rm.verify(place, parse=True).faults}
    assert faults.pop(FIRST) == "this shard has 2 records, but dataset_info.json says 3"
    assert "missing" in faults.pop(TEST)
    if not str(place).startswith("http"):  # which cannot be listed
        assert "not list this shard of 'test'" in faults.pop("robot-test.tfrecord-00000-of-00004")
    assert faults == {}


def test_verify_lists_each_record_that_does_not_fit(robot):
    new = {"id": [1, 2**40, 1], "steps/done": [[1], [0, 1], [1]], "grid": [[1], [1] * 4, [1] * 4]}
    rm.add_field(robot / SECOND, robot / SECOND, new, replace=True, overwrite=True)
    assert rm.verify(robot).ok
    faults = rm.verify(robot, parse=True).faults
    assert [(f.record, f.cause.split("'")[1]) for f in faults] == [
        (0, "grid"),
        (1, "id"),
        (2, "steps/done"),
    ]


def test_verify_of_a_folder_that_has_lost_every_shard(robot):
    for name in (FIRST, SECOND, TEST):
        (robot / name).unlink()
    assert len(rm.verify(robot, parse=True).faults) == 3


def test_a_manifest_covers_all_splits_with_no_warning(cli, robot):
    assert cli("manifest", robot.parent).err == ""
    assert len(rm.open_tfds(robot, "all", manifest=True)) == 8


def test_edit_and_add_field_take_the_folder_too(cli, place, tmp_path):
    out = tmp_path / "out"
    assert cli("edit", place, "-o", out, "--keep", "steps", "--where", "task == 1").err == ""
    cli("add-field", out, "-o", out, "--overwrite", "--name", "steps/w", "--value", 2)
    rows = lines(cli("cat", out, "--split", "train", "-c", "steps/w"))
    assert rows == [{"steps/w": [2] * steps} for steps in (2, 1, 3)]


def test_tensorflow_parses_the_shards_with_the_printed_specs(cli, robot, tf):
    exec(cli("schema", robot, "--tensorflow").out, names := {"tf": tf})
    row = tf.io.parse_single_example(list(rm.read_records(robot / FIRST))[2], names["features"])
    assert (row["steps/action"].shape, row["grid"].shape) == ((3, 2), (2, 2))


def test_selecting_within_a_split(cli, robot):
    ids = [row["id"] for row in lines(cli("cat", robot, "--split", "train[1:5]"))]
    chosen = [robot, "--split", "train[1:5]", "--where", f"id != {ids[1]}"]
    assert cli("count", *chosen).out == "3\n"
    for command in (["cat"], ["head", "--json"]):
        assert lines(cli(*command, *chosen, "--skip", 1, "-n", 1, "-c", "id")) == [{"id": ids[2]}]


def test_where_takes_a_labels_name(cli, robot):
    chosen, names = [robot, "--split", "all", "--where"], rm.tfds_info(robot)["labels"]["task"]
    for number, name in enumerate(names):
        due = cli("cat", *chosen, f"task == {number}").out
        assert cli("cat", *chosen, f"task == {name}").out == due
        assert cli("count", *chosen, f"task == '{name}'").out == f"{len(due.splitlines())}\n"
    said = cli("head", *chosen, f"task == {names[0]}x", code=2).err
    assert f"no label '{names[0]}x': the nearest names are '{names[0]}'" in said
    cli("edit", robot, "-o", robot.parent / "2.0.0", "--where", f"task == {names[1]}")
    assert {row["task"] for row in rm.open_tfds(robot.parent / "2.0.0", "all")} == {1}


def test_where_takes_names_without_a_split_and_those_that_python_takes_for_floats(cli, robot):
    (robot / "task.labels.txt").write_text("nan\n1_2\n")
    assert cli("count", robot, "--where", "task == nan").out == "4\n"
    odd = lines(cli("cat", robot, "--where", "task == 1_2", "-c", "id"))
    assert [row["id"] for row in odd] == [7, 1, 3, 5]
    for number in ("2", "2.", ".2e1", "+inf"):
        assert cli("count", robot, "--where", f"task < {number}").out == "8\n"


def test_counting_by_a_number_needs_no_features(cli, robot):
    (robot / "features.json").unlink()
    assert cli("count", robot, "--split", "train", "--where", "task == 1").out == "3\n"
