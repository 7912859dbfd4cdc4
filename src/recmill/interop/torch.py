"""A loader as a PyTorch DataLoader."""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from recmill import settings
from recmill.aliases import Stream
from recmill.errors import ArgumentError
from recmill.interop import accelerate, lightning
from recmill.interop.batches import Positioned
from recmill.interop.callers import calling_module
from recmill.interop.torch_tensors import as_tensors, torch
from recmill.interop.torch_workers import Workers
from recmill.loader.executor import Epochs, NumberedBatch
from recmill.loader.loader import Loader
from recmill.threads import closed_after

# The options that `to_torch` acts on itself, as they are for a DataLoader that does nothing.
_PLAIN_OPTIONS = {
    "num_workers": 0,
    "pin_memory": False,
    "persistent_workers": False,
    "prefetch_factor": None,
    "multiprocessing_context": None,
    "worker_init_fn": None,
    "timeout": 0,
}


def _stop_all(idle: list[Workers]) -> None:
    while idle:
        idle.pop().stop()


class _Batches(Positioned, torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
    """Makes the batches, on threads or in workers. Accelerate keeps only this of a DataLoader."""

    def __init__(self, loader: Loader, options: dict[str, Any]) -> None:
        super().__init__(loader)
        self.options = options
        self.prepared: accelerate.PreparedLoop | None = None
        self.is_read_ahead = False
        self._idle: list[Workers] = []
        # If they were collected with this cycle, their queues would close before PyTorch told them
        # to end, and it would wait five seconds for each.
        weakref.finalize(self, _stop_all, self._idle).atexit = False

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info() is not None:
            raise ArgumentError(
                "each worker of another DataLoader would repeat every batch; pass num_workers to "
                "to_torch instead"
            )
        if accelerate.is_wrapper_calling(self._feed):
            return self._loop_read_ahead()
        return accelerate.resume_loop(self._feed, self.loop)

    def loop(self) -> Iterator[Any]:
        # Workers that each read streamed data would each read all of it, so they only run Python.
        feed = self._feed
        if not self.options["num_workers"] or (
            feed.is_streamed() and not feed.executor.runs_python
        ):
            batches = feed.loop(self._run)
        else:
            batches = feed.loop(self._run_in_workers)
        return self.prepared.run(feed, batches) if self.prepared else batches

    def set_epoch(self, epoch: int) -> None:
        feed = self._feed
        if feed.is_restored and epoch != self.epoch and accelerate.is_wrapper_calling(feed):
            raise ArgumentError(
                f"Accelerate would leave the restored epoch {self.epoch} for its own epoch "
                f"{epoch}; {accelerate.SHARD_FIRST}"
            )
        super().set_epoch(epoch)

    def set_samplers_epoch(self, epoch: int) -> None:
        if not lightning.is_setting_its_own_epoch():
            self.set_epoch(epoch)

    def _loop_read_ahead(self) -> Stream[Any]:
        self.is_read_ahead = True
        try:
            yield from self.loop()
        finally:
            self.is_read_ahead = False

    def _run(self, epochs: Epochs) -> Stream[NumberedBatch]:
        device = getattr(torch, "accelerator", torch.cuda)
        pin = self.options["pin_memory"] and device.is_available()
        with closed_after(self._feed.run(epochs)) as steps:
            for step in steps:
                step.batch = as_tensors(step.batch, pin)
                yield step

    def _run_in_workers(self, epochs: Epochs) -> Stream[NumberedBatch]:
        # A loop has its workers to itself, so a peek from inside it cannot disturb it.
        if self._idle and self._idle[0].executor is not self._feed.executor:
            self._idle.pop().stop()
        workers = self._idle.pop() if self._idle else Workers(self._feed, self.options)
        try:
            yield from workers.run(epochs)
        finally:
            if self.options["persistent_workers"] and workers.are_sound and not self._idle:
                self._idle.append(workers)
            else:
                workers.stop()


class TorchBatches(Positioned, torch.utils.data.DataLoader):  # type: ignore[name-defined,misc]
    """What `to_torch` returns: a DataLoader.

    It has the loader's `len`, `epoch`, `set_epoch`, `state_dict`, `load_state_dict` and `stats`.
    Its workers are told which batches to make, and keep no position.
    """

    def __init__(self, loader: Loader, **options: Any) -> None:
        Positioned.__init__(self, loader)
        # To predict, Lightning makes a copy from the public attributes, and adds a sampler.
        self.loader = loader
        options = {name: options.get(name, plain) for name, plain in _PLAIN_OPTIONS.items()}
        self._batches = _Batches(loader, options)
        torch.utils.data.DataLoader.__init__(self, self._batches, batch_size=None, **options)
        self.sampler.set_epoch = self._batches.set_samplers_epoch
        self._follower: lightning.FitFollower | None = None

    def __iter__(self) -> Iterator[Any]:
        self._batches.options = {name: getattr(self, name) for name in _PLAIN_OPTIONS}
        caller = calling_module()
        if caller == accelerate.TRAINER:
            accelerate.check_trainers_ranks(self, self._feed)
        fit = caller.endswith(lightning.FETCHER) and lightning.running_fit()
        try:
            if fit and (follower := lightning.FitFollower.of(fit, self, self._feed)):
                self._follower = follower
                return follower.loop(fit, self._feed, self._batches.loop)
        except ArgumentError as error:
            return lightning.raise_at_first_batch(error)
        return iter(self._batches)

    def __getitems__(self, indices: object) -> NoReturn:
        """Another DataLoader calls this, if it was given these batches as its dataset."""
        raise TypeError(
            "to_torch returns a DataLoader, not a dataset. For Hugging Face's Trainer, return it "
            "from get_train_dataloader or get_eval_dataloader in a subclass"
        )

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that resumes at the first batch that the loop has not received."""
        if self._batches.is_read_ahead:
            raise ArgumentError(
                "Accelerate has read ahead of the loop, so this state would skip batches; "
                + accelerate.SHARD_FIRST
            )
        return (self._follower and self._follower.state_of(self._feed)) or super().state_dict()

    @property
    def end_of_dataloader(self) -> bool:
        """After `Accelerator.prepare`, whether the loop is at its last batch."""
        return bool(self._batches.prepared and self._batches.prepared.end_of_dataloader)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and on a yes returns the DataLoader as it is."""
        if accelerator := accelerate.preparing_accelerator(self._feed):
            self._batches.prepared = accelerate.PreparedLoop(accelerator)
            self.use_stateful_dataloader = accelerator.use_stateful_dataloader
        return accelerator is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            """Accelerate's copy must start no workers, since the `dataset` has its own."""
            if name in _PLAIN_OPTIONS and calling_module() == accelerate.WRAPPERS:
                return _PLAIN_OPTIONS[name]
            return super().__getattribute__(name)


def to_torch(
    loader: Loader,
    num_workers: int = 0,
    pin_memory: bool = False,
    *,
    persistent_workers: bool = False,
    prefetch_factor: int | None = None,
    multiprocessing_context: Any = None,
    worker_init_fn: Any = None,
    timeout: float = 0,
) -> TorchBatches:
    """The loader's batches as PyTorch tensors. For DDP, pass `loader.shard(rank, world_size)`.

    Bytes and text become lists, and a Ragged a jagged tensor or lists. The options are those of
    `DataLoader`. Lightning, Accelerate and Hugging Face's Trainer resume it at the exact batch.

    Args:
        loader: A Loader, from `Dataset.batch`, `mix` or `blend`.
        num_workers: The number of processes; the batches are the same for any. With none, threads
            still read and decode ahead. Workers help when a `map` runs slow Python.
        pin_memory: Whether to put tensors in pinned memory, if there is an accelerator.
        persistent_workers: Whether to keep the workers from one loop to the next.
        prefetch_factor: How many tasks each worker is given ahead. Small batches share a task.
        multiprocessing_context: How workers start, such as "spawn".
        worker_init_fn: Called in each worker with its number.
        timeout: The most seconds to wait for a worker. 0 is no limit.

    Returns:
        A `DataLoader`, with the loader's `set_epoch`, `state_dict` and `load_state_dict`.

    Raises:
        ValueError: `num_workers` is negative, or is 0 with an option that needs workers.

    Example:
        >>> from recmill import interop
        >>> loader = rm.from_arrays({"x": np.arange(4)}).batch(2)
        >>> list(interop.to_torch(loader))
        [{'x': tensor([0, 1])}, {'x': tensor([2, 3])}]
    """
    return TorchBatches(
        loader,
        num_workers=settings.at_least(0, "num_workers", num_workers),
        pin_memory=settings.flag("pin_memory", pin_memory),
        persistent_workers=settings.flag("persistent_workers", persistent_workers),
        prefetch_factor=prefetch_factor,
        multiprocessing_context=multiprocessing_context,
        worker_init_fn=worker_init_fn,
        timeout=timeout,
    )
