"""A test that needs an optional library skips where it is not installed, and fails in CI.

Importing the library is enough, in a module, a fixture, the test or recmill. Only a test that
imports it in another process has to say so, with `@pytest.mark.needs("torch")`.
"""

import importlib.util
import os

import pytest

OPTIONAL = {
    *("accelerate", "jax", "keras", "lightning", "torch", "transformers"),
    *("etils", "google", "tensorflow", "tensorflow_datasets"),
    *("aiobotocore", "boto3", "botocore", "gcsfs", "huggingface_hub", "moto", "ray", "s3fs"),
    *("cryptography", "duckdb", "ml_dtypes", "pandas", "polars"),
}


def require(*names):
    """Raises what an import would, without the time that one takes."""
    for name in names:
        if not importlib.util.find_spec(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def reason_to_skip(error):
    """Which absent library led to the error, or None if the error is to be reported."""
    while error and not os.environ.get("CI"):
        if isinstance(error, ModuleNotFoundError):
            library = (error.name or "").partition(".")[0]
            # A part that is missing from an installed library is a real fault.
            if library in OPTIONAL and not importlib.util.find_spec(library):
                return f"{library} is not installed"
        error = error.__cause__ or error.__context__
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*libraries): imports them in another process")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        require(*mark.args)


def _skip_if_absent(report, call, path, line):
    if report.failed and call and call.excinfo and (reason := reason_to_skip(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(path), line, reason)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skip_if_absent(report, getattr(report, "call", None), collector.path, 1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skip_if_absent((yield), call, item.path, (item.location[1] or 0) + 1)
