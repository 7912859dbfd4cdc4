"""Converting TFRecords to and from other formats, one format to a file."""

from recmill.jobs.convert.job import convert

__all__ = ["convert"]
