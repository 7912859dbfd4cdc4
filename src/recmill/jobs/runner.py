"""The one way in which a job runs: recovery, its outputs' names, and a transaction around it."""

import contextlib
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recmill import settings
from recmill.aliases import Advance, PathLike, Paths
from recmill.engines.engine import Engine
from recmill.engines.local import LocalEngine
from recmill.engines.ray import RayEngine
from recmill.errors import ArgumentError, Place, RecmillError, warn
from recmill.jobs.call_identity import digest_values
from recmill.jobs.manifest_upkeep import ManifestUpkeep, describing
from recmill.jobs.options import EngineName, Options
from recmill.jobs.recompression import fit_outputs
from recmill.keys import digest
from recmill.progress import tracking
from recmill.properties import cached_property
from recmill.storage import shards as shard_names
from recmill.storage.locate import locate
from recmill.storage.mirror import folders_in_place, mirror_paths
from recmill.storage.outputs import Output, Target
from recmill.storage.passthrough import Passthrough
from recmill.storage.paths import as_list, normalize_paths
from recmill.storage.pipes import PipePath
from recmill.storage.protocol import File
from recmill.storage.recovery import Folder, recover
from recmill.storage.renames import Renames
from recmill.storage.requests import map_files
from recmill.storage.transaction import Result, Transaction
from recmill.tfrecord.compressors import Compression, detect_compression, read_only_suffix
from recmill.tfrecord.find import find_files

_ENGINES: dict[EngineName, Callable[[], Engine]] = {"local": LocalEngine, "ray": RayEngine}
_NOT_TAKEN: Any = object()  # by this job. A user's None is an error
_OTHER_FORMATS = (".parquet", ".csv", ".jsonl", ".npz")


class Job:
    """One call of a job.

    `paths`, `output` and `details` tell it from other calls, so that its rerun is recognised.
    Journals hold their digest. `values` also shape the output, but are costly to compare.
    """

    transaction: Transaction  # these two while it runs
    outputs: list[Output]
    other_folders: Sequence[Folder] = ()  # of its outputs, where `output` does not tell them

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        paths: Paths = _NOT_TAKEN,
        output: Paths = _NOT_TAKEN,
        details: tuple[object, ...] = (),
        *,
        values: tuple[object, ...] = (),
        writes_tfrecords: bool = True,
    ) -> None:
        self.name, self.options = name, Options(**options)
        places = [normalize_paths(each) for each in (paths, output) if each is not _NOT_TAKEN]
        self.has_pipe = any(isinstance(p, PipePath) for each in places for p in as_list(each))
        if self.has_pipe and self.options.engine != "local":
            raise ArgumentError("only this process can use a pipe; leave --engine ray out")
        self.engine = _ENGINES[self.options.engine]()
        self.paths = paths if paths is _NOT_TAKEN else places[0]
        self._output: Any = output if output is _NOT_TAKEN else places[-1]
        self._values, self._writes_tfrecords = values, writes_tfrecords
        call = (*places, *details), self.options.compression, self.options.level
        self._signature = f"{name} {digest(ascii(call).encode())}"

    @cached_property
    def inputs(self) -> Sequence[File]:
        """The files that `paths` name. A job that finds its own sets this."""
        return find_files(self.paths, self.options.storage_options)

    def run(self, name_targets: Callable[[], Sequence[Target]], fill: Callable[[], int]) -> Result:
        """Has `fill` write `outputs` and count their records, and publishes them all or none."""
        if done := self._finish_interrupted():
            return done
        with self.begin(name_targets(), self.inputs) as self.transaction:
            self.outputs = self.transaction.outputs
            return self.transaction.commit(fill())

    def _finish_interrupted(self) -> Result | None:
        """Finishes this same call if it died while replacing its inputs.

        Doing the work again would apply it twice to the files that were replaced already.
        """
        if self.paths is _NOT_TAKEN or self._output is _NOT_TAKEN or self.has_pipe:
            return None
        places = [locate(output, self.options.storage_options) for output in as_list(self._output)]
        folders = [(store, f) for store, path in places for f in (path, posixpath.dirname(path))]
        folders += folders_in_place(self.paths, places, self.options.storage_options)

        def is_own(other: Renames) -> bool:
            return other.journal.job == self._signature and other.journal.in_place

        for done in recover([*folders, *self.other_folders], is_own, job=self._signature):
            finished = f"finished the renames of an interrupted {self.name} of these files"
            if self._values and done.values is None:
                finished += ", which an older recmill began with values that it did not note"
            elif self._values and not (done.values and done.values == digest_values(self._values)):
                raise RecmillError(
                    f"{finished}, whose function or values may differ from this call's. Its result "
                    "is whole and in place; to apply this call on top of that, run it again",
                    Place(posixpath.dirname(done.paths[0])),
                )
            warn(f"{finished}; nothing was redone")
            return Result(done.paths, done.records)
        return None

    def targets(self, output: PathLike, shards: int | None = None) -> list[Target]:
        """One file, or its shards. `name@8` means 8."""
        if isinstance(output, PipePath):
            if shards is not None or self.options.manifest:
                flag = "--manifest" if shards is None else "--shards"
                raise ArgumentError(f"{flag} needs files as the output, not a pipe")
            return [Target(output.storage, output, self.options.encoding(output))]
        storage, path = locate(output, self.options.storage_options)
        if spec := shard_names.parse_spec(path):
            if shards not in (None, spec[1]):
                raise ArgumentError(f"{path} names {spec[1]} shards, but shards is {shards}")
            path, shards = spec
        if posixpath.basename(path) in ("", ".", ".."):
            raise ArgumentError(f"the output must name a file, not the folder {path!r}")
        self._check_suffix(path)
        encoding = self.options.encoding(path)
        if shards is None:
            return [Target(storage, path, encoding)]
        count = settings.at_least(1, "shards", shards)
        family = shard_names.family_of(path)
        return [Target(storage, shard, encoding, True) for shard in family.shards(count)]

    def _check_suffix(self, path: str) -> None:
        if self._writes_tfrecords and path.lower().endswith(_OTHER_FORMATS):
            warn(f"{self.name} writes TFRecords, even to {path}; `convert` writes other formats")
        if suffix := read_only_suffix(path):
            warn(f"recmill does not write {suffix} files, so the name {path} misleads; use .gz")

    def mirrored_targets(
        self, compression_of: Callable[[File], Compression] | None = None
    ) -> list[Target]:
        """A target for each input: a file for one file name, else a folder; see `mirror_paths`."""
        files, (storage, path) = self.inputs, locate(self._output, self.options.storage_options)
        if isinstance(path, PipePath):
            if files[1:]:
                raise ArgumentError(
                    f"{self.name} writes one file for each input, so a pipe takes only one; join "
                    "them first, with `recmill merge PATHS -o -`"
                )
            return self.targets(path)
        found = storage.stat(path)
        if not found and shard_names.parse_spec(path):
            raise ArgumentError(
                f"{self.name} writes one file for each input, so its output cannot be the shard "
                f"set {path}; name a folder, or for in place the shards' own"
            )
        is_folder = path.endswith("/") or (found is not None and found.is_folder)
        if not is_folder and self._names_one_file():
            names = [path]
        elif self.has_pipe:
            raise ArgumentError(
                f"a pipe has no name to keep in a folder, so give {self.name} the pipe alone, and "
                "a file as the output"
            )
        elif found and not found.is_folder:
            raise ArgumentError(
                f"{path} is a file, but a list, glob or folder of inputs needs a folder as the "
                "output"
            )
        else:
            names = mirror_paths(self.paths, files, (storage, path), self.options.storage_options)
        is_in_place = storage.canonical(names[0]) == files[0].storage.canonical(files[0].path)
        replaces_set = not is_in_place and names != [path]
        kept = map_files(compression_of or (lambda file: detect_compression(file.head)), files)
        names, kept = fit_outputs(files, kept, storage, names, self.options, names != [path])
        if names == [path]:
            self._check_suffix(path)
        encodings = map(self.options.encoding, names, kept)
        return [Target(storage, *pair, replaces_set) for pair in zip(names, encodings, strict=True)]

    def _names_one_file(self) -> bool:
        if not isinstance(self.paths, str):
            return False
        storage, path = locate(self.paths, self.options.storage_options)
        found = storage.stat(path)
        return found is not None and not found.is_folder

    def begin(self, targets: Sequence[Target], inputs: Sequence[File] = ()) -> Transaction:
        """A `with` block in which to fill the outputs and commit them."""
        if targets and isinstance(targets[0].path, PipePath):
            return Passthrough(targets[0])
        return Transaction(
            self._signature,
            describing(targets) if self.options.manifest else targets,
            inputs,
            self.options.overwrite,
            self.options.sync,
            lambda: digest_values(self._values),
            # Inputs that the caller has opened must open again before such a job can be rerun.
            readers_finish=self.paths is _NOT_TAKEN,
            upkeep=ManifestUpkeep(self.options.manifest),
        )

    def tracking(
        self, total: int | None, unit: str = "bytes", done: int = 0
    ) -> contextlib.AbstractContextManager[Advance]:
        """A `with` block that reports progress."""
        return tracking(self.options.progress, self.name, total, unit, done)
