"""Limits and defaults, the environment variables that change them, and checks of arguments."""

import functools
import importlib
import math
import operator
import os
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import SupportsIndex, TypeVar

from recmill.errors import ArgumentError, MissingExtraError, listing

T = TypeVar("T")

_YES = ("true", "yes", "y", "on", "1")
_PROCESS_FOLDER = "/proc/self"


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    if not text:
        return default
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentError(f"{name} must be a positive whole number, not {text!r}")
    return int(text)


def max_record_bytes(given: int | None = None) -> int:
    """The size of the largest record or decoded tensor."""
    if given is None:
        given = _from_environment("RECMILL_MAX_RECORD_BYTES", 2 << 30)
    return min(at_least(1, "max_record_bytes", given), 1 << 62)


def max_features(given: int | None = None) -> int:
    """The most distinct features that inference accepts."""
    if given is None:
        return _from_environment("RECMILL_MAX_FEATURES", 100_000)
    return at_least(1, "max_features", given)


def max_pixels(given: int | None = None) -> int:
    """The most pixels that an image may have."""
    if given is None:
        given = _from_environment("RECMILL_MAX_PIXELS", 256_000_000)
    return min(at_least(1, "max_pixels", given), 1 << 40)


def cache_bytes() -> int:
    """The most that the cache folder may hold."""
    return _from_environment("RECMILL_CACHE_BYTES", 32 << 30)


def threads() -> int:
    """How many threads a stage uses: one for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Each thread holds a few megabytes, and streaming jobs promise a bounded peak.
    return _from_environment("RECMILL_THREADS", min(cores or 1, 16, *_cpu_quotas()))


def memory_bytes() -> int:
    """The size of the machine's memory, or the container's limit if that is less."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_memory_limits()])


@functools.cache
def _cpu_quotas() -> list[int]:
    """In cores, rounded up: 150 ms of CPU in every 100 ms is 2."""
    found = (
        _read_limit(folder, *names)
        for folder in _cgroup_folders("cpu")
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    )
    return [math.ceil(pair[0] / pair[1]) for pair in found if len(pair) == 2]


@functools.cache
def _memory_limits() -> list[int]:
    return [
        limit
        for folder in _cgroup_folders("memory")
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        for limit in _read_limit(folder, name)
    ]


def _read_limit(folder: str, *names: str) -> list[int]:
    """The numbers in a cgroup's files. Empty if it sets no limit, which it spells "max" or -1."""
    words = " ".join(_read_text(f"{folder}/{name}") for name in names).split()
    return list(map(int, words)) if all(word.isdecimal() and int(word) for word in words) else []


def _cgroup_folders(controller: str) -> Iterator[str]:
    """The folders of this process's cgroups (v1 and v2) and of their parents, which bind it too."""
    groups = {}
    for line in _read_text(f"{_PROCESS_FOLDER}/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")  # "3:cpu,cpuacct:/job"
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = path
    for line in _read_text(f"{_PROCESS_FOLDER}/mountinfo").splitlines():
        with suppress(ValueError):
            _, _, _, root, mount, *_, kind, _, options = line.split()
            if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
                # A container's mount may show only its own part of the tree.
                names = os.path.relpath(groups[kind], root).split("/")
                for depth in range(len(names) + 1 if ".." not in names else 1):
                    yield os.path.join(mount, *names[:depth])


def _read_text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as handle:
        return os.fsdecode(handle.read())
    return ""


def at_least(least: int, name: str, value: SupportsIndex) -> int:
    """An argument as an int, or an error that names it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if number < least:
        raise ArgumentError(f"{name} must be at least {least}, not {number}")
    return number


def flag(name: str, value: object) -> bool:
    """An argument as a bool. Any text is true to Python, so "False" must not pass for it."""
    if isinstance(value, str | bytes) and value and os.fsdecode(value).lower() not in _YES:
        raise TypeError(f"{name} must be True or False, not the text {value!r}")
    return bool(value)


def one_of(choices: tuple[T, ...], name: str, value: T) -> T:
    """An argument unchanged, or an error that lists what it may be."""
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {listing(choices)}, not {value!r}")
    return value


def require(module: str, purpose: str, extra: str | None = None) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or package).partition(".")[0] != package:
            raise
        target = f"'recmill[{extra}]'" if extra else package
        raise MissingExtraError(f"{purpose} needs {package}: pip install {target}") from None
    except ImportError as error:
        if "pyarrow requires NumPy 2" not in str(error):  # which pip cannot see in its metadata
            raise
        raise MissingExtraError(
            f"{purpose} cannot start: {error}; pip install 'pyarrow<26', or upgrade NumPy"
        ) from None


def seed(value: SupportsIndex) -> int:
    """A seed as an int. There is no random default, so that every rank shuffles alike."""
    return at_least(-(2**63), "seed", value)
