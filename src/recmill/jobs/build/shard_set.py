"""A build's shards: finding those that are finished, and publishing them all together."""

import contextlib
import dataclasses
import errno
import os
import posixpath
from collections.abc import Sequence

from recmill.errors import ArgumentError, Place, RecmillError, warn
from recmill.files.publish import Journal, Workspace, recover
from recmill.files.shards import parse_shard
from recmill.files.storage import map_requests, stat_all
from recmill.jobs.build.ledger import Ledger, Plan, Receipt, write_json
from recmill.jobs.publication import Target


class ShardSet:
    """Shards wait in the ledger until all are whole, so no glob matches an unfinished set."""

    def __init__(self, targets: Sequence[Target], overwrite: bool, sync: bool) -> None:
        self.targets = [target for target in targets if not target.is_stale]
        self._stale = [target for target in targets if target.is_stale]
        self._overwrite, self._sync = overwrite, sync
        self._storage = targets[0].storage
        self._folder, name = posixpath.split(targets[0].path)
        shard = parse_shard(name)
        assert shard is not None
        self._family = shard.family
        hidden = posixpath.join(self._folder, f".{''.join(self._family)}.build")
        if self._storage.is_local:  # workers may have another working folder
            hidden = os.path.join(os.getcwd(), hidden)
        self.ledger = Ledger(self._storage, hidden, sync)

    def resume(self, wanted: Plan) -> tuple[Plan, dict[int, Receipt]]:
        """The plan to follow, saved, and the shards that it has already."""
        try:
            saved = self.ledger.read_plan()
        except RecmillError:
            if not self._overwrite:
                raise
            saved = None
        receipts = self._finished(saved) if saved else {}
        if saved and receipts and self._continues(saved, wanted, len(receipts)):
            plan = saved
        else:
            plan, receipts = wanted, {}
        self._check_targets(receipts)
        if plan is wanted:
            self.ledger.write_plan(plan)
            if self._sync:
                self._storage.sync_folder(self._folder)
        self.ledger.sweep(receipts)
        return plan, receipts

    def _continues(self, saved: Plan, wanted: Plan, finished: int) -> bool:
        change = _change(saved, wanted)
        if not self._overwrite:
            if change:
                raise ArgumentError(
                    f"{finished} of {saved.shards} shards were built {change}; repeat that call to "
                    "keep them, or pass overwrite=True to start again",
                    Place(posixpath.join(self._folder, "".join(self._family))),
                )
            return True
        # A script that always says overwrite=True must survive a crash too.
        if change or saved.is_published or not saved.overwrite:
            return False
        warn(
            f"keeping {finished} finished shards from this same call, which was interrupted; to "
            f"start again, delete {self.ledger.folder}"
        )
        return True

    def _finished(self, plan: Plan) -> dict[int, Receipt]:
        def find(shard: int) -> Receipt | None:
            receipt = self.ledger.read_receipt(plan, shard)
            if receipt is None or self._is_waiting(receipt):
                return receipt
            path = posixpath.join(self._folder, self._family.shard(shard, plan.shards))
            return receipt if receipt.matches(self._storage.stat(path)) else None

        receipts = map_requests(find, range(plan.shards), self._storage.is_local)
        return {receipt.shard: receipt for receipt in receipts if receipt}

    def _is_waiting(self, receipt: Receipt) -> bool:
        return receipt.matches(self._storage.stat(self.ledger.part(receipt.shard, receipt.attempt)))

    def _check_targets(self, receipts: dict[int, Receipt]) -> None:
        targets = [*self.targets, *self._stale]
        present = stat_all([(self._storage, target.path) for target in targets])
        for shard, (target, found) in enumerate(zip(targets, present, strict=True)):
            if not found:
                continue
            if found.is_folder:
                raise IsADirectoryError(
                    errno.EISDIR, "The output is a folder, not a file", target.path
                )
            if not self._overwrite and not (shard in receipts and receipts[shard].matches(found)):
                raise FileExistsError(
                    errno.EEXIST,
                    "This build did not write the shard that is here (overwrite=True replaces it)",
                    target.path,
                )

    def tidy(self, plan: Plan) -> None:
        """Frees the space of shards that were cut short."""
        with contextlib.suppress(OSError, RecmillError):  # the next run sweeps too
            if self.ledger.read_plan() == plan:
                self.ledger.sweep(self._finished(plan))

    def publish(self, plan: Plan, receipts: dict[int, Receipt]) -> None:
        """Gives every shard its name. Safe to repeat after a crash."""
        self._check_targets(receipts)
        moves = {}
        in_order = [receipts[shard] for shard in range(len(self.targets))]
        are_waiting = map_requests(self._is_waiting, in_order, self._storage.is_local)
        for shard, target in enumerate(self.targets):
            if are_waiting[shard]:
                moves[self.ledger.part(shard, receipts[shard].attempt)] = target.path
            elif not receipts[shard].matches(self._storage.stat(target.path)):
                raise RecmillError(
                    "this shard was removed or changed during the build; run again to remake it",
                    Place(target.path),
                )
        names = [posixpath.basename(target.path) for target in self.targets]
        if moves or self._stale:
            self._move(moves, names)
        recover(self._storage, self._folder, lambda journal: _is_guard(journal, names))
        if not plan.is_published:
            self.ledger.write_plan(dataclasses.replace(plan, is_published=True))
        self.ledger.sweep(receipts)

    def _move(self, moves: dict[str, str], names: list[str]) -> None:
        """A journal that names the shards makes readers refuse them until all are in place.

        Nothing is staged under that journal: other jobs clear what a dead one has staged.
        """
        stale = [posixpath.basename(target.path) for target in self._stale]
        guard = Journal("build", dict(zip(names, names, strict=True)), stale, False, [], 0)
        # What an interrupted job still has to rename must not land on top of these shards later.
        recover(
            self._storage, self._folder, lambda j: j.job != "build" and j.touches({*names, *stale})
        )
        with contextlib.closing(Workspace(self._storage, self._folder).open()) as workspace:
            storage = self._storage
            write_json(storage, workspace.path("journal"), dataclasses.asdict(guard), self._sync)
            recover(storage, self._folder, lambda journal: self._is_superseded(journal, names))
            map_requests(
                lambda part: storage.replace(part, moves[part]), [*moves], storage.is_local
            )
            workspace.carry_out(guard, self._sync, resuming=True)

    def _is_superseded(self, journal: Journal, names: list[str]) -> bool:
        """Left by a build with another number of shards, it may list the new ones for removal."""
        shard = parse_shard(next(iter(journal.moves), ""))
        is_of_family = shard is not None and shard.family == self._family
        return journal.job == "build" and is_of_family and not _is_guard(journal, names)


def _is_guard(journal: Journal, names: list[str]) -> bool:
    return journal.job == "build" and not set(journal.moves).isdisjoint(names)


def _change(saved: Plan, wanted: Plan) -> str:
    if saved.items != wanted.items:
        return f"from {saved.items} items, not {wanted.items}"
    if saved.fingerprint != wanted.fingerprint:
        return "from other items, or the same in another order"
    if saved.shards != wanted.shards:
        return f"with shards={saved.shards}, not {wanted.shards}"
    if saved.compression != wanted.compression:
        return f"with the compression {saved.compression}, not {wanted.compression}"
    return ""
