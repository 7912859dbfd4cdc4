"""A small Ray cluster that talks to nothing beyond the loopback interface."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

# Ray reads these when it is imported. The first keeps it on 127.0.0.1, where it would otherwise
# find its address by a route to a public one.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
)


@contextlib.contextmanager
def private_environment():
    """The environment in which to start Ray's processes."""
    from ray._private import ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before this module"
    # Socket paths are short, so this cannot lie deep in pytest's folder.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        # Without this file, Ray asks the clouds' metadata addresses, even with usage stats off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RECMILL_CACHE_DIR": os.path.join(folder, "cache"),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(150 << 20),
            "RAY_memory_monitor_refresh_ms": "0",
        }


@contextlib.contextmanager
def running(*nodes):
    """Starts a node for each dict of resources, joins them, and stops them afterwards."""
    import ray
    from ray.cluster_utils import Cluster

    with private_environment() as environment:
        cluster = Cluster()
        cluster.environment = environment  # with it, another process can join
        try:
            with mock.patch.dict(os.environ, environment):
                for resources in nodes:
                    cluster.add_node(
                        **{"object_store_memory": 150 << 20, "num_gpus": 0, **resources},
                        node_ip_address="127.0.0.1",
                        include_dashboard=False,
                    )
                ray.init(cluster.address, logging_level="warning")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
