import json
import sys
import traceback
import zipfile

import numpy as np
import pytest

import recmill as rm
from recmill.files.paths import find_files
from recmill.files.remote.address import Address


@pytest.fixture(params=["read", "write"])
def complaint(request, cli, tmp_path):
    """The one line that the command line prints about a URL."""
    rm.write(tmp_path / "a", [b"1"])

    def run(url, code=1):
        given = ("count", url) if request.param == "read" else ("merge", tmp_path / "a", "-o", url)
        (line,) = cli(*given, code=code).err.splitlines()
        return line

    return run


def test_missing_credentials(s3, complaint, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "No credentials for S3: set AWS_ACCESS_KEY_ID" in complaint(s3.url("a"))


def test_refused_credentials(s3, complaint):
    s3.fail("", times=100, status=403)
    assert "check the credentials" in complaint(s3.url("a"))


def test_a_missing_bucket(s3, complaint):
    assert "The bucket 'absent' does not exist" in complaint("s3://absent/a")
    with pytest.raises(FileNotFoundError, match="bucket 'absent'"):
        rm.TFRecordWriter("s3://absent/a")


def test_a_bad_bucket_name(s3, complaint):
    assert "not a valid bucket name" in complaint("s3://a b/c", code=2)


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs")])
def test_a_missing_extra(complaint, monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, f"{extra}fs", None)
    assert complaint(f"{scheme}://b/a").endswith(f"pip install 'recmill[{extra}]'")


def test_an_unknown_protocol(complaint):
    assert "'memory'" in complaint("memroy://b/a", code=2)


def test_a_missing_object_and_bad_options(s3):
    with pytest.raises(FileNotFoundError, match="No such file or folder"):
        rm.open(s3.url("absent"))
    with pytest.raises(ValueError, match="no storage option 'secrte'"):
        rm.open(s3.url("a"), storage_options={**s3.options, "secrte": "x"})
    with pytest.raises(TypeError, match="must be a dict"):
        rm.open(s3.url("a"), storage_options="anon")
    with pytest.raises(IsADirectoryError):
        rm.TFRecordWriter(s3.url())


def test_credentials_are_never_shown(s3):
    url = s3.url("a").replace("://", "://test-key:test-secret@")
    result = rm.write(url, {"x": np.arange(4)}, storage_options=s3.options)
    loader = rm.open(url, storage_options=s3.options).batch(2)
    (file,) = find_files(url, s3.options)
    s3.fail("", times=100)
    with pytest.raises(OSError, match="Gave up") as caught:
        rm.open(url, storage_options=s3.options)
    s3.fail("", times=0)
    shown = [result, loader, file, vars(file.storage), json.dumps(loader.state_dict())]
    assert "test-secret" not in repr([shown, traceback.format_exception(caught.value)])


def test_the_command_line_takes_options_from_fsspecs_variables(s3, python, monkeypatch):
    rm.write(s3.url("a"), [b"1"] * 3)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("FSSPEC_S3_KEY", "test-key")
    monkeypatch.setenv("FSSPEC_S3_SECRET", "test-secret")
    assert "3" in python("from recmill.cli.main import main; main()", "count", s3.url("a"))


def test_a_chained_url(tmp_path):
    for records in ([b"1"], [b"2", b"3"]):
        rm.write(tmp_path / "a", records, overwrite=True)
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            archive.write(tmp_path / "a", "in/a")
        assert list(rm.read_records(f"zip://in/*::file://{tmp_path}/all.zip")) == records


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("s3://b/a@2", "s3://b/a@2"),
        ("memory://a@2", "memory://a@2"),
        ("s3://b/a?.x", "s3://b/a?.x"),
        ("abfs://box@account/a", "abfs://box@account/a"),
        ("sftp://me:p@ss@host:22/a", "sftp://host:22/a"),
        ("https://token@host/a?b=c::d://e", "https://host/a"),
        ("http://[::1]:80/a", "http://[::1]:80/a"),
        ("simplecache::s3://b/a", "s3://b/a"),
        ("zip://a::https://host/b.zip?secret", "zip://a"),
    ],
)
def test_a_url_loses_its_secrets_and_gets_them_back(url, path):
    address, plain = Address.split(url, {})
    assert (plain, address.whole(plain)) == (path, url)
