"""The names in what calls return and commands print as JSON. More may come, and none may go."""

import json

import pytest
import tfds_by_hand

import recmill as rm

DIFF = "same unchanged added removed changed changed_as_bytes features examples"
FEATURE = (
    "key kind present steps lengths values nan infinite sizes content dtype shape distinct "
    "commonest commonest_error tfds_kind labels"
)
STATS = "records record_sizes other_records first_other files features"
# An expression, and the attributes or keys of its value.
NAMES = {
    "rm.manifest('a', 'm')": "paths records",
    "rm.repair('a', 'c')": "paths records lost backups",
    "rm.split('a', {'c': 0.5, 'd': 0.5})": "paths records counts",
    "rm.diff('a', 'b')": f"{DIFF} to_json",
    "rm.diff('a', 'b').features['x']": "added removed changed",
    "rm.diff('a', 'b').examples[0]": "change key a b values",
    "rm.diff('a', 'b').examples[0].a": "path record offset",
    "rm.diff('a', 'b').examples[0].values[0]": "feature where a b",
    "printed('diff', 'a', 'b', code=1)": DIFF,
    "printed('diff', 'a', 'b', code=1)['features']['x']": "added removed changed",
    "printed('diff', 'a', 'b', code=1)['examples'][0]": "change key a b values",
    "printed('diff', 'a', 'b', code=1)['examples'][0]['values'][0]": "feature where a b",
    "printed('manifest', 'a')": "paths records",
    "rm.stats('a')": f"{STATS} to_json",
    "rm.stats('a').record_sizes": "count min max mean std edges counts",
    "rm.stats('a').files[0]": "path size compression records",
    "rm.stats('robot', split='train').features['task']": FEATURE,
    "printed('stats', 'robot', '--split', 'train')['features']['task']": FEATURE,
    "rm.verify('a')": "files records faults ok",
    "rm.verify('a').files[0]": "path compression records faults has_more",
    "rm.verify('a', schema={'y': rm.Fixed('int64')}).faults[0]": "path record offset cause size",
    "rm.SchemaError('')": "path record offset line place cause kind remedy row feature",
    "rm.TFRecordCompressionType": "NONE ZLIB GZIP",
    "rm.tfds_info('robot')": "name version splits labels",
    "rm.open('a', raw=True)[0]": "record",
    "rm.open('a').batch(1).stats()": "batches waited stages",
    "rm.open_tfds('robot', 'test').steps(windows={'done': [0]})[0]": "_episode _step done:valid",
    "rm.open_tfds('robot', 'test').pack(2, ['steps/done'])[0]": "_segment _position",
    "rm.image.Pipeline('x', [rm.image.Decode(fallback=(1, 1))])({'x': [png]})": "x:valid",
}


@pytest.mark.parametrize("expression", NAMES)
def test_every_pinned_name_is_there(expression, tmp_path, monkeypatch, cli, encoded):
    def printed(*arguments, code=0):
        return json.loads(cli(*arguments, "--json", code=code).out)

    monkeypatch.chdir(tmp_path)
    rm.write("a", {"x": [1, 2]}, sync=False)
    rm.write("b", {"x": [1, 3]}, sync=False)
    tfds_by_hand.robot(tmp_path / "robot")
    value = eval(expression, {"rm": rm, "printed": printed, "png": encoded(1, 1)})
    assert set(NAMES[expression].split()) <= set(value if isinstance(value, dict) else dir(value))
