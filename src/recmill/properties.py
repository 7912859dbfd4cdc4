"""A cached property that takes no lock.

Python 3.11's holds one lock for all instances of a class. A thread that waits for one file's first
bytes would then block the threads that want another file's, and so would a fork.
"""

import functools
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]


class _Unlocked(functools.cached_property[Any]):  # noqa: TID251
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))


if TYPE_CHECKING:
    from functools import cached_property  # noqa: TID251
else:
    cached_property = _Unlocked
