"""Trains a job in one process, with whole tables, at a chosen precision."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tests.reference import model, optimizers
from tests.reference.job import Job
from tests.reference.samples import Samples

# For each table, the ranges of columns that have row-wise state of their own. Default: one.
ColumnSlices = Mapping[str, Sequence[range]]


class Trainer:
    """In float64 nothing is rounded; float32 also rounds wherever the job asks for less."""

    def __init__(
        self,
        job: Job,
        initial: model.Weights,
        dtype: torch.dtype,
        slices: ColumnSlices | None = None,
    ) -> None:
        self.job = job
        self.dtype = dtype
        self.weights = {
            name: tensor.to(dtype, copy=True).requires_grad_() for name, tensor in initial.items()
        }
        self.losses: list[float] = []
        # How close any ReLU's input came to zero, where rounding can switch a gradient on or off.
        self.relu_margin = math.inf

        self._rounds = dtype == torch.float32
        self._updates = {
            table: optimizers.table_update(
                job.sparse,
                self.weights[table.key],
                (slices or {}).get(table.name, [range(job.dim)]),
            )
            for table in job.tables
        }
        table_keys = {table.key for table in job.tables}
        dense = [tensor for name, tensor in self.weights.items() if name not in table_keys]
        self._dense_optimizer = optimizers.dense_optimizer(job.dense, dense)

    def _relu(self, x: Tensor) -> Tensor:
        self.relu_margin = min(self.relu_margin, x.detach().abs().min().item())
        return torch.relu(x)

    def logits(self, batch: Samples) -> Tensor:
        pooled = [
            model.pool(feature, self.weights[feature.table.key], batch.bags[feature.name])
            for feature in self.job.features_by_table
        ]
        in_bf16 = self._rounds and self.job.dense_precision == "bf16"
        linear = model.bf16_linear if in_bf16 else functional.linear
        dense = batch.dense.to(self.dtype)
        return model.logits(self.job, self.weights, dense, pooled, linear, self._relu)

    def step(self, batch: Samples) -> None:
        labels, weights = batch.labels.to(self.dtype), batch.weights.to(self.dtype)
        total = functional.binary_cross_entropy_with_logits(
            self.logits(batch), labels, weights, reduction="sum"
        )
        loss = total / weights.sum()
        for tensor in self.weights.values():
            tensor.grad = None
        torch.autograd.backward(loss)
        self.losses.append(loss.item())
        self._dense_optimizer.step()
        with torch.no_grad():
            self._update_tables(batch)

    def _update_tables(self, batch: Samples) -> None:
        for table, update in self._updates.items():
            ids = [batch.bags[each.name].ids for each in self.job.features if each.table == table]
            update(torch.unique(torch.cat(ids)))
            if self._rounds:
                values = self.weights[table.key]
                values.copy_(values.to(model.STORAGE[table.dtype]))

    def train(self, samples: Samples) -> "Trainer":
        for batch in samples.batches(self.job.batch_size, self.job.steps):
            self.step(batch)
        return self
