"""The names of files and folders that are never data, which folders and globs pass over."""

import re

from recmill.magic import is_text
from recmill.storage.protocol import File

MANIFEST_NAME = ".recmill-manifest"

_NEVER_DATA = re.compile(r"\..*|_SUCCESS|.*\.(idx|json)", re.IGNORECASE | re.DOTALL)
_README = re.compile(r"(README|LICEN[SC]E)(\.(md|txt))?", re.IGNORECASE)
# Logs, and the work in progress of Hadoop, Spark, Hive, Impala, Beam and TFDS.
_BOOKKEEPING_FOLDER = re.compile(
    r"_temporary|_logs|_spark_metadata|_delta_log|__magic(_job-.*)?|_(task_)?tmp\..*"
    r"|_impala_insert_staging|beam-temp-.*|[\d.]+\.incomplete\w*|incomplete\.\w+_[\d.]+|__MACOSX"
)


def is_never_data(name: str) -> bool:
    """Whether a file of this name is passed over whatever it holds."""
    return bool(_NEVER_DATA.fullmatch(name))


def is_readme(file: File) -> bool:
    """Whether this is the README or licence that stands at the top of a dataset."""
    return bool(_README.fullmatch(file.name)) and is_text(file.head)


def is_data_folder(name: str) -> bool:
    """Whether a folder of this name is neither hidden nor another tool's own."""
    return not name.startswith(".") and not _BOOKKEEPING_FOLDER.fullmatch(name)


def drop_bookkeeping_folders(matches: list[File], pattern: str) -> list[File]:
    """A glob's matches, without those in a folder like `_temporary` that it does not spell out."""

    def count(path: str) -> int:
        return sum(map(bool, map(_BOOKKEEPING_FOLDER.fullmatch, path.split("/")[:-1])))

    spelled_out = count(matches[0].storage.absolute(pattern)) if matches else 0
    return [file for file in matches if count(file.path) <= spelled_out]
