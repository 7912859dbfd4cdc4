import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import ray_cluster

import recmill as rm
from recmill._native import Spans
from recmill.engines.ray import RayEngine
from recmill.errors import ArgumentError, warn
from recmill.jobs.runner import Job
from recmill.tfrecord.records import write_records


def run_tasks(work, tasks):
    return RayEngine().run(lambda task, _: work(task), tasks, [], lambda _: None)


def test_results_come_in_order_from_both_nodes():
    def work(number):
        import ray

        time.sleep(0.3 if number == 0 else 0.02)
        return number, ray.get_runtime_context().get_node_id()

    numbers, nodes = zip(*run_tasks(work, range(8)), strict=True)
    assert numbers == tuple(range(8))
    assert len(set(nodes)) == 2


def test_errors_and_warnings_arrive_as_they_were_raised():
    def work(number):
        warn("take care")
        raise rm.SchemaError("no good", feature="x")

    with pytest.warns(rm.RecmillWarning, match="take care"), pytest.raises(rm.SchemaError) as info:
        list(run_tasks(work, [0]))
    assert (type(info.value), str(info.value), info.value.feature) == (
        rm.SchemaError,
        "no good",
        "x",
    )
    assert "in work" in str(info.value.__cause__)


def test_a_failure_stops_the_running_tasks_and_starts_no_more(tmp_path, monkeypatch):
    import ray
    from ray.experimental.internal_kv import _internal_kv_list

    # In about one failed job of a hundred, it made Ray abort the caller's process.
    monkeypatch.delattr(ray, "cancel")
    keys = _internal_kv_list("recmill")

    def work(number):
        try:
            (tmp_path / f"begun {number}").touch()
            while number:
                (tmp_path / "stuck").touch()
                time.sleep(0.01)
            if number == 0:
                while not (tmp_path / "stuck").exists():
                    time.sleep(0.01)
                raise rm.SchemaError("no good")
        finally:
            (tmp_path / f"ended {number}").touch()

    with pytest.raises(rm.SchemaError, match="no good"):
        list(run_tasks(work, range(20)))
    begun, ended = ({p.name[6:] for p in tmp_path.glob(f"{w} *")} for w in ["begun", "ended"])
    assert begun == ended
    assert 2 <= len(begun) <= 3
    assert _internal_kv_list("recmill") == keys
    assert list(run_tasks(abs, [-1, -2])) == [1, 2]


def test_work_that_does_not_pickle_is_refused():
    lock = threading.Lock()
    with pytest.raises(ArgumentError, match="cannot be sent to a worker"):
        list(run_tasks(lambda _: lock, [0]))


def test_a_retry_shares_no_file_with_the_attempt_before(tmp_path):
    first_attempt = tmp_path / "first"

    def work(_, output, advance):
        if not first_attempt.exists():
            Path(output.path).write_bytes(b"begun")
            first_attempt.write_text(output.path)
            os.kill(os.getpid(), signal.SIGKILL)
        count = write_records(output, [Spans.from_objects([b"whole"])])
        with open(first_attempt.read_text(), "r+b") as straggler:
            straggler.write(b"late bytes")
        return count

    job = Job("test", {"engine": "ray"})
    with job.begin(job.targets(tmp_path / "out/x", 1)) as transaction:
        result = transaction.commit(
            sum(job.engine.fill(work, enumerate(transaction.outputs), [], abs))
        )
    assert list(rm.read_records(result.paths)) == [b"whole"]
    assert os.listdir(tmp_path / "out") == ["x-00000-of-00001"]


@pytest.mark.parametrize("nodes", [2, 1], ids=["joins", "starts"])
def test_a_new_process_joins_the_cluster_or_starts_one(cluster, python, monkeypatch, nodes):
    source = """
from recmill.engines.ray import RayEngine
import ray
(found,) = RayEngine().run(lambda n, _: abs(n), [-5], [], abs)
print(found, len(ray.nodes()), ray.util.get_node_ip_address())
ray.shutdown()
"""
    with ray_cluster.private_environment() as environment:
        joining = cluster.environment | {"RAY_ADDRESS": cluster.address}
        starting = environment | {"RAY_ADDRESS": "local"}
        for name, value in (joining if nodes == 2 else starting).items():
            monkeypatch.setenv(name, value)
        assert python(source).splitlines()[-1] == f"5 {nodes} 127.0.0.1"


def test_the_cluster_listens_only_on_loopback(cluster):
    import psutil

    started = [
        psutil.Process(each.process.pid)
        for node in cluster.list_all_nodes()
        for group in node.all_processes.values()
        for each in group
    ]
    listening = set()
    for process in [*started, *(child for parent in started for child in parent.children())]:
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            listening |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
