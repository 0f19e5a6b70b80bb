"""Trains a job in one process, with whole tables, at a chosen precision."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from tests.reference import id_weights, model, optimizers
from tests.reference.job import Job, Table
from tests.reference.network import Features
from tests.reference.samples import Bags, Samples
from tests.reference.tables import TableCopies

# For each table, the ranges of columns that have row-wise state of their own. Default: one.
ColumnSlices = Mapping[str, Sequence[range]]


def replicas_of_samples(replica_ranks: Sequence[Sequence[int]], count: int) -> Tensor:
    """Which replica trains each sample of a global batch. Ranks take consecutive slices."""
    workers = sum(map(len, replica_ranks))
    replicas = torch.empty(count, dtype=torch.int64)
    for replica, ranks in enumerate(replica_ranks):
        for rank in ranks:
            replicas[count * rank // workers : count * (rank + 1) // workers] = replica
    return replicas


class Trainer:
    """In float64 nothing is rounded; float32 also rounds wherever the job asks for less."""

    def __init__(
        self,
        job: Job,
        initial: model.Weights,
        dtype: torch.dtype,
        slices: ColumnSlices | None = None,
        replica_ranks: Sequence[Sequence[int]] = ((0,),),
    ) -> None:
        self.job = job
        self.dtype = dtype
        self.losses: list[float] = []
        # How close the run came to a kink, where rounding can change its course: a ReLU's input of
        # zero, or a tie in top_k.
        self.margin = math.inf

        self._replica_ranks = replica_ranks
        weights = {name: tensor.to(dtype, copy=True) for name, tensor in initial.items()}
        self._tables = {
            table: TableCopies(
                job,
                table,
                weights.pop(table.key),
                (slices or {}).get(table.name, [range(job.dim_of(table))]),
                len(replica_ranks),
            )
            for table in job.tables
        }
        self._dense = {name: tensor.requires_grad_() for name, tensor in weights.items()}
        # torch.optim refuses a model without parameters.
        parameters = list(self._dense.values()) or [torch.zeros(1)]
        self._dense_optimizer = optimizers.dense_optimizer(job.dense, parameters)
        self._network = job.network.function(job, self._relu) if job.network else None
        # Under semi_sync: the tables as the next batch sees them, and the gradients held back.
        self._stale: dict[Table, Tensor] = {}
        self._stashed: dict[str, Tensor | None] = {}

    @property
    def weights(self) -> model.Weights:
        """What evaluation and export see."""
        averages = {table.key: copies.average() for table, copies in self._tables.items()}
        return self._dense | averages

    @property
    def optimizer_state(self) -> dict[str, dict[str, Tensor]]:
        """By the parameters' keys. Row-wise state is spread over its columns."""
        dense = {key: self._dense_optimizer.state[value] for key, value in self._dense.items()}
        return dense | {table.key: each.optimizer_state() for table, each in self._tables.items()}

    def warm_started(
        self, job: Job, slices: ColumnSlices, replica_ranks: Sequence[Sequence[int]]
    ) -> "Trainer":
        """One at step 0, with this one's weights and optimizer state on another plan."""
        weights = {key: value.detach() for key, value in self.weights.items()}
        later = Trainer(job, weights, self.dtype, slices, replica_ranks)
        later.margin = self.margin
        later._dense_optimizer.load_state_dict(copy.deepcopy(self._dense_optimizer.state_dict()))
        for mine, theirs in zip(self._tables.values(), later._tables.values(), strict=True):
            theirs.adopt(mine)
        return later

    def resumed(
        self, job: Job, slices: ColumnSlices, replica_ranks: Sequence[Sequence[int]]
    ) -> "Trainer":
        """One that also has this one's step, and what semi_sync holds back."""
        later = self.warm_started(job, slices, replica_ranks)
        later.losses, later._stashed = list(self.losses), dict(self._stashed)
        tables = {table.name: table for table in job.tables}
        later._stale = {tables[table.name]: stale for table, stale in self._stale.items()}
        return later

    def _relu(self, x: Tensor) -> Tensor:
        self.margin = min(self.margin, x.detach().abs().min().item())
        return torch.relu(x)

    def _weighed_bags(self, batch: Samples) -> dict[str, Bags]:
        features = self.job.features
        self.margin = min(self.margin, *(id_weights.closest_call(f, self._dense) for f in features))
        return {f.name: id_weights.weigh(f, self._dense, batch.bags[f.name]) for f in features}

    def _features(self, batch: Samples, looked_up: list[Tensor]) -> Features:
        features = Features(batch.dense.to(self.dtype), {}, {}, step=len(self.losses))
        for feature, values in zip(self.job.features_by_table, looked_up, strict=True):
            if feature.max_length:
                lengths = batch.bags[feature.name].offsets.diff().clamp(max=feature.max_length)
                features.sequences[feature.name] = values, lengths
            else:
                features.pooled[feature.name] = values
        return features

    def _dense_logits(self, batch: Samples, pooled: list[Tensor], is_training: bool) -> Tensor:
        if self._network:
            return self._network(self._dense, self._features(batch, pooled), is_training)
        in_bf16 = self.dtype == torch.float32 and self.job.dense_precision == "bf16"
        linear = model.bf16_linear if in_bf16 else functional.linear
        dense = batch.dense.to(self.dtype)
        return model.logits(self.job, self._dense, dense, pooled, linear, self._relu)

    def logits(self, batch: Samples) -> Tensor:
        """Of a job with a network, its module's outputs."""
        bags, weights = self._weighed_bags(batch), self.weights
        features = self.job.features_by_table
        pooled = [model.pool(each, weights[each.table.key], bags[each.name]) for each in features]
        return self._dense_logits(batch, pooled, is_training=False)

    def scores(self, batch: Samples) -> dict[str, Tensor]:
        """The columns that `tessera predict` writes."""
        logits, network = self.logits(batch).detach(), self.job.network
        return network.scores(logits) if network else {"score": logits.sigmoid()}

    def step(self, batch: Samples) -> None:
        index, parallel = len(self.losses), self.job.parallel
        replicas = replicas_of_samples(self._replica_ranks, len(batch))
        bags = self._weighed_bags(batch)
        seen = {table: copies.snapshot() for table, copies in self._tables.items()} | self._stale
        self._backward(batch, self._look_up(seen, bags, replicas))

        is_semi_sync = parallel.pipeline == "semi_sync" and index >= parallel.start_batch
        if is_semi_sync:
            self._snapshot_for_next_batch()
        self._update_tables(seen, bags, replicas)
        if parallel.sync_interval_batches and index % parallel.sync_interval_batches == 0:
            for copies in self._tables.values():
                copies.sync()
        if is_semi_sync and parallel.stash_gradients:
            self._swap_with_stash()
        optimizers.step_dense(self._dense_optimizer, self.job, len(self.losses))

    def _look_up(
        self, seen: dict[Table, Tensor], bags: dict[str, Bags], replicas: Tensor
    ) -> list[Tensor]:
        """Pools every bag in every copy, and gives each sample the result of its own replica."""
        pooled = []
        for feature in self.job.features_by_table:
            in_each = [
                model.pool(feature, each, bags[feature.name]) for each in seen[feature.table]
            ]
            copies = self._tables[feature.table].copy_of(replicas)
            pooled.append(torch.stack(in_each)[copies, torch.arange(len(copies))])
        return pooled

    def _backward(self, batch: Samples, pooled: list[Tensor]) -> None:
        labels, weights = batch.labels.to(self.dtype), batch.weights.to(self.dtype)
        logits = self._dense_logits(batch, pooled, is_training=True)
        if self.job.network:
            total = self.job.network.losses(self.job, logits, batch) @ weights
        else:
            total = functional.binary_cross_entropy_with_logits(
                logits, labels, weights, reduction="sum"
            )
        loss = total / weights.sum()
        self._dense_optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.losses.append(loss.item())

    def _snapshot_for_next_batch(self) -> None:
        always_fresh = {each.table for each in self.job.features if each.trained_transforms}
        self._stale = {
            table: copies.snapshot()
            for table, copies in self._tables.items()
            if table not in always_fresh
        }

    def _update_tables(
        self, seen: dict[Table, Tensor], bags: dict[str, Bags], replicas: Tensor
    ) -> None:
        for table, copies in self._tables.items():
            named = [bags[each.name] for each in self.job.features if each.table == table]
            ids = torch.cat([each.ids for each in named])
            samples = torch.cat([each.samples for each in named])
            gradients = seen[table].grad
            assert gradients is not None
            copies.update(gradients, ids, replicas[samples], len(self.losses))

    def _swap_with_stash(self) -> None:
        """The first time this leaves no gradients, and torch.optim takes and counts no step."""
        for name, tensor in self._dense.items():
            tensor.grad, self._stashed[name] = self._stashed.get(name), tensor.grad

    def train(self, samples: Samples) -> "Trainer":
        batches = samples.batches(self.job.batch_size, self.job.steps)
        for batch in islice(batches, len(self.losses), None):
            self.step(batch)
        return self
