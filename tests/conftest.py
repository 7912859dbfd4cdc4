import contextlib
import gc
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ray_cluster  # noqa: F401 - keeps Ray on loopback, and must come before any import of it
from hypothesis import HealthCheck, settings
from PIL import Image

import recmill as rm

pytest_plugins = ["absent_libraries"]

# Before any framework is imported: no telemetry, no cloud look-ups, and two devices for JAX.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    GCSFS_NO_TELEMETRY="1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_GCE_CHECK="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="2",
)

# A run in the background inherits an ignored Ctrl-C, which the tests of it need.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RECMILL_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{os.urandom(6).hex()}"
    monkeypatch.setenv("RECMILL_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def loopback_hub(monkeypatch):
    """For tests whose endpoint is a stand-in on loopback, which offline mode would refuse too."""
    with contextlib.suppress(ModuleNotFoundError):
        from huggingface_hub import constants

        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)


@pytest.fixture
def accelerator():
    """Makes an Accelerator. A whole process shares its settings, so they are cleared afterwards."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, GradientState

    gc.freeze()  # it collects often, which is slow among so many modules
    yield lambda **options: Accelerator(cpu=True, **options)
    gc.unfreeze()
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(scope="session")
def tf():
    """The oracle, with two logical devices."""
    import tensorflow

    (cpu,) = tensorflow.config.list_physical_devices("CPU")
    two = [tensorflow.config.LogicalDeviceConfiguration()] * 2
    tensorflow.config.set_logical_device_configuration(cpu, two)
    return tensorflow


@pytest.fixture(scope="session")
def tfds(tf):
    """TensorFlow Datasets, offline."""
    import tfds_oracle

    return tfds_oracle.load()


@pytest.fixture(scope="session")
def corpus():
    """A folder of real files from public repositories, listed in its MANIFEST.tsv."""
    if not os.environ.get("RECMILL_CORPUS"):
        pytest.skip("RECMILL_CORPUS does not name the folder of public test files")
    return Path(os.environ["RECMILL_CORPUS"])


@pytest.fixture(scope="session")
def samples(corpus):
    """Real files that other tools wrote, in a folder beside the corpus."""
    if not (corpus.parent / "samples").is_dir():
        pytest.skip("there is no folder of samples beside the one that RECMILL_CORPUS names")
    return corpus.parent / "samples"


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, checks its exit code, and returns what it printed."""
    import warnings

    from recmill.cli.main import main

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["recmill", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == code, printed
        return printed

    return run


@pytest.fixture
def python():
    """Runs code in a new interpreter, checks its exit code, and returns its output."""

    def run(source, *arguments, code=0, timeout=120):
        command = [sys.executable, "-c", source, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        assert done.returncode == code, done.stderr
        return done.stdout

    return run


@pytest.fixture(params=["memory", "none", "gzip"])
def numbers(request, tmp_path):
    """Makes a dataset of the ids from `start` to `stop`, held in each of three ways."""

    def make(start, stop=None):
        ids = np.arange(start) if stop is None else np.arange(start, stop)
        columns = {"id": ids, "list": rm.Ragged(np.repeat(ids, ids % 3), np.cumsum([0, *ids % 3]))}
        if request.param == "memory":
            return rm.from_arrays(columns)
        path = tmp_path / f"{start}-{stop}"
        if not list(tmp_path.glob(f"{path.name}-0*")):
            rm.write(path, columns, shards=3, compression=request.param, sync=False)
        return rm.open(f"{path}@3", {"id": rm.Fixed("int64"), "list": rm.VarLen("int64")})

    return make


@pytest.fixture
def ids():
    """The ids of each batch of a loop, once its columns are seen to belong together."""

    def of(batches):
        found = []
        for batch in batches:
            found.append(batch["id"].tolist())
            if "list" in batch:
                assert batch["list"].to_list() == [[i] * (i % 3) for i in found[-1]]
        return found

    return of


@pytest.fixture
def write(tmp_path):
    """Writes dicts or bytes, each encoded on its own so that they may differ in any way."""

    def write(rows, name="data.tfrecord", schema=None):
        with rm.TFRecordWriter(tmp_path / name) as writer:
            for row in rows:
                writer.write(rm.encode_example(row, schema=schema) if type(row) is dict else row)
        return tmp_path / name

    return write


@pytest.fixture
def encoded():
    """Makes an image file's bytes."""

    def encoded(width, height, format="PNG", colour=(200, 0, 0), **options):
        file = io.BytesIO()
        Image.new("RGBA" if len(colour) == 4 else "RGB", (width, height), colour).save(
            file, format, **options
        )
        return file.getvalue()

    return encoded


def _plain(value):
    return (
        value.tolist()
        if isinstance(value, np.ndarray)
        else list(map(_plain, value))
        if isinstance(value, list)
        else value
    )


@pytest.fixture(scope="session")
def rows_in():
    """The records of a file as dicts of lists."""

    def read(path):
        examples = map(rm.decode_example, rm.read_records(path))
        return [{name: _plain(value) for name, value in row.items()} for row in examples]

    return read


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and all workers must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The long sweeps start first, so that no worker ends alone. Ray, once started, stays up."""
    ranks = {"system": -1, "engines": 1}
    for item in items:
        if item.path.parent.name == "system":
            item.add_marker("slow")
    items.sort(key=lambda item: ranks.get(item.path.parent.name, 0))
