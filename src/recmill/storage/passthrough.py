"""What stands in for a transaction when the output is a pipe."""

import contextlib
import tempfile
from typing import Self

from recmill.properties import cached_property
from recmill.storage.local import LOCAL
from recmill.storage.outputs import Output, Target
from recmill.storage.transaction import Result, Transaction


class Passthrough(Transaction):
    """Stages nothing, so what was written before a failure has gone to the reader."""

    def __init__(self, target: Target) -> None:
        self.targets, self.outputs = [target], [Output(target, target.path, sync=False)]
        self.replaced_inputs = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    @cached_property
    def _scratch_folder(self) -> str:
        return self._stack.enter_context(tempfile.TemporaryDirectory(prefix="recmill-"))

    def scratch(self, name: str) -> Output:
        """A file in the temporary folder, which goes when the job ends."""
        path = f"{self._scratch_folder}/{name}"
        return Output(Target(LOCAL, path), path, sync=False, is_scratch=True)

    def commit(self, records: int) -> Result:
        """There is nothing left to do."""
        return Result([str(self.targets[0].path)], records)
