"""A store fails at each request in turn: once, which changes nothing, or from then on.

A run takes a sample of the requests. RECMILL_EXAMPLES=3000 takes all.
"""

import contextlib
import itertools
import os
import threading
from unittest import mock

import gcs_server
import numpy as np
import pytest
import stores
import tfds_by_hand
import wire
from hypothesis import settings

import recmill as rm
from recmill.storage.remote import faults

pytestmark = [
    pytest.mark.filterwarnings("ignore::recmill.RecmillWarning"),
    pytest.mark.usefixtures("loopback_hub"),
]


def request_numbers(cost):
    return itertools.count(0, max(cost // settings().max_examples, 1))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_PAUSE_SECONDS", 0.00001)


@contextlib.contextmanager
def failing(handler, first, count):
    """Refuses `count` requests from the numbered one on. Yields an Event that is then set."""
    numbers, has_failed, answer = itertools.count(), threading.Event(), handler.do_GET

    def do(request):
        if not first <= next(numbers) < first + count:
            return answer(request)
        has_failed.set()
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        return request.send_error(503)

    with mock.patch.multiple(handler, **{name: do for name in dir(handler) if name[:3] == "do_"}):
        yield has_failed


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults") / "all"
    rm.manifest(tfds_by_hand.robot(folder / "data"), sync=False)
    with stores.serving(folder) as found:
        yield found


@pytest.mark.parametrize("manifest", [None, False])
@pytest.mark.parametrize("store", ["gcs", "http", "hub"])
def test_a_loader_gives_no_wrong_batch_and_resumes_after_an_outage(
    roots, store, manifest, cache_folder, monkeypatch
):
    def read(root, batches, states):
        episodes = rm.open_tfds(
            f"{root.url}/data", "train", storage_options=root.options, manifest=manifest
        )
        steps = episodes.steps(windows={"action": [0, 1]})
        loader = rm.blend([steps.shuffle(1, window=1), steps], [2, 1], 8, 4).shard(1, 2, lanes=4)
        if states:
            loader.load_state_dict(states[-1])
        for batch in itertools.islice(loader, 4 - len(batches)):
            states.append(loader.state_dict())
            batches.append(wire.plain(batch))
        return batches, states

    expected, root = read(roots["local"], [], []), roots[store]
    for number in request_numbers(1100):
        for count in (1, np.inf):
            monkeypatch.setenv("RECMILL_CACHE_DIR", f"{cache_folder}/{number}-{count}")
            found, errors = ([], []), [OSError] * (count > 1)
            with failing(root.handler, number, count) as failed, contextlib.suppress(*errors):
                read(root, *found)
            assert (read(root, *found) if len(found[0]) < 4 else found) == expected, number
        if not failed.is_set():
            break
    assert number >= 8


def test_a_job_in_place_keeps_a_tfds_folder_and_its_manifest_true(tmp_path):
    features = {"id": tfds_by_hand.tensor("int64")}
    folder = tfds_by_hand.write(tmp_path / "a", features, {"id": [1, 2, 3]}, manifest=True)

    def attempt(number, count):
        """Whether there was such a request."""
        prefix = os.urandom(6).hex()
        url, options = bucket.url(prefix), {"storage_options": bucket.options}
        for path in folder.iterdir():
            bucket.put(f"{prefix}/{path.name}", path.read_bytes())

        def job():
            rm.add_field(url, url, {"x": [4, 5, 6]}, manifest=True, overwrite=True, **options)

        def rows():
            with contextlib.suppress(rm.RecmillError):
                return wire.plain(list(rm.open_tfds(url, "train", manifest=True, **options)))

        old, new = [{"id": n} for n in (1, 2, 3)], [{"id": n, "x": n + 3} for n in (1, 2, 3)]
        errors = [OSError] * (count > 1)
        with failing(gcs_server._Handler, number, count) as failed, contextlib.suppress(*errors):
            job()
        if (found := rows()) != new:
            assert count > 1
            assert found in (old, None), number  # None: readers refuse a half-renamed set
            job()
            assert rows() == new, number
        assert rm.verify(url, manifest=True, parse=True, **options).ok, number
        return failed.is_set()

    with gcs_server.serve() as bucket:
        for number in request_numbers(3000):
            if not all([attempt(number, 1), attempt(number, np.inf)]):
                break
    assert number >= 40
