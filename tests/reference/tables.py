"""One embedding table in training: a whole copy for each replica, and their average."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tests.reference import model, optimizers, schedules
from tests.reference.job import Job, Table


class TableCopies:
    """A data-parallel table is trained by all workers together, so it has only one copy."""

    def __init__(
        self, job: Job, table: Table, initial: Tensor, slices: Sequence[range], replicas: int
    ) -> None:
        is_sharded = table.sharding != "data_parallel"
        self._job = job
        self._spec = spec = table.optimizer or job.sparse
        scale = 1.0
        if is_sharded and spec.moment_scaling:
            scale = spec.moment_scale or replicas
        self.copies = [initial.clone() for _ in range(replicas if is_sharded else 1)]
        self._updates = [optimizers.TableUpdate(spec, copy, slices, scale) for copy in self.copies]
        self._storage = model.STORAGE[table.dtype] if initial.dtype == torch.float32 else None

    def snapshot(self) -> Tensor:
        """[copy, row, column], to look up in. Its gradient is what `update` takes."""
        return torch.stack(self.copies).requires_grad_()

    def copy_of(self, replicas: Tensor) -> Tensor:
        return replicas % len(self.copies)

    def update(self, gradients: Tensor, ids: Tensor, replicas: Tensor, step: int) -> None:
        """`replicas` says for each of the batch's ids whose sample named it. Steps count from 1."""
        factor = schedules.factor(self._job, self._spec, step)
        for index, (copy, update) in enumerate(zip(self.copies, self._updates, strict=True)):
            rows = torch.unique(ids[self.copy_of(replicas) == index])
            update(rows, len(self.copies) * gradients[index], factor)
            copy.copy_(self._stored(copy))

    def restart_row(self, row: int, weights: Tensor) -> None:
        """In every copy, for another id of a keyed table."""
        for copy, update in zip(self.copies, self._updates, strict=True):
            copy[row] = self._stored(weights.to(copy.dtype))
            for state in update.state:
                state[row] = 0

    def average(self) -> Tensor:
        return self._stored(torch.stack(self.copies).mean(dim=0))

    def sync(self) -> None:
        """Averages everything, as TorchRec does, whether or not it was touched."""
        average = self.average()
        for copy in self.copies:
            copy.copy_(average)
        for states in zip(*(update.state for update in self._updates), strict=True):
            average = torch.stack(states).mean(dim=0)
            for state in states:
                state.copy_(average)

    def optimizer_state(self) -> dict[str, Tensor]:
        """The copies' average."""
        saved = [update.save() for update in self._updates]
        return {name: torch.stack([each[name] for each in saved]).mean(dim=0) for name in saved[0]}

    def adopt(self, earlier: "TableCopies") -> None:
        """Copy for copy if there are as many, and else each takes the average."""
        is_paired = len(earlier.copies) == len(self.copies)
        for index, (copy, update) in enumerate(zip(self.copies, self._updates, strict=True)):
            copy.copy_(earlier.copies[index] if is_paired else earlier.average())
            update.load(earlier._updates[index].save() if is_paired else earlier.optimizer_state())

    def _stored(self, values: Tensor) -> Tensor:
        return values.to(self._storage or values.dtype).to(values.dtype)
