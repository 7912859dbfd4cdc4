"""Making records from items in many processes, so that a crash loses only the shards in hand."""

from recmill.jobs.build.job import BuildResult, build
from recmill.jobs.build.ledger import Failure
from recmill.jobs.build.maker import FunctionError

__all__ = ["BuildResult", "Failure", "FunctionError", "build"]
