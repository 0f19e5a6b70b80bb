"""A user's own modules: Tessera runs their saved programs, and the reference the modules."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

from tessera import exported
from tests.reference.blocks import Dropout
from tests.reference.cases import job_of
from tests.reference.job import Feature, Job, Table, given
from tests.reference.network import Features, Head, Network

DIM, LENGTH = 8, 4
PREFIX = "module."


class Ranker(nn.Module):
    """What people write: attention with masks, batch norm, dropout and tied weights."""

    def __init__(self) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.randn(1, 1, DIM))
        self.register_buffer("future", torch.ones(LENGTH + 1, LENGTH + 1).triu(1).bool())
        self.encoder = nn.TransformerEncoderLayer(DIM, 2, 12, activation="gelu", batch_first=True)
        self.attention = nn.MultiheadAttention(DIM, 2, dropout=0.2)
        self.bottom = nn.Sequential(nn.Linear(3, DIM, bias=False), nn.BatchNorm1d(DIM), nn.SiLU())
        self.query, self.key = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM)
        self.key.weight = self.query.weight
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.top = nn.Sequential(
            nn.LayerNorm(3 * DIM + 3), nn.Linear(3 * DIM + 3, 2), nn.Dropout(0.1, inplace=True)
        )

    def forward(
        self, dense: Tensor, embeddings: dict[str, Tensor], lengths: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        batch, length = dense.shape[0], lengths["history"]
        history = torch.cat([self.start.repeat(batch, 1, 1), embeddings["history"]], dim=1)
        padding = torch.arange(LENGTH + 1) > length[:, None]
        history = self.encoder(history, self.future, padding)
        last = history[torch.arange(batch), length]

        by_position = functional.dropout(history.transpose(0, 1), 0.3, self.training)
        user, item = self.query(embeddings["user"]), self.key(embeddings["item"])
        attended, _ = self.attention(item[None], by_position, by_position, padding)

        vectors = torch.stack([self.bottom(dense), user, item], dim=1)
        pairs = torch.einsum("bid,bjd->bij", vectors, vectors)[:, [0, 0, 1], [1, 2, 2]]
        joined = torch.cat([last, attended.squeeze(), vectors.mean(1), pairs * self.scale], dim=1)
        click, rating = self.top(joined).unbind(1)
        return {"rating": rating + 2, "click": click}


class _KeyedDropout:
    """Stands in for PyTorch's own in one pass, with the masks that Tessera draws."""

    def __init__(self, seed: int, features: Features) -> None:
        self._seed, self._step, self._rows = seed, features.step, len(features.dense)
        self._calls = itertools.count()

    def drop(
        self, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or p == 0:
            return x
        axis = 0 if len(x) % self._rows == 0 else 1
        by_sample = x.movedim(axis, 0)
        dropout = Dropout(p, self._seed, f"{PREFIX}{next(self._calls)}")
        dropped: Tensor = dropout(by_sample.reshape(self._rows, -1), self._step)
        return dropped.view(by_sample.shape).movedim(0, axis)

    def attend(self, *args: Any, **kwargs: Any) -> Tensor:
        query, key, value, mask, rate, is_causal = args
        assert not kwargs
        assert not is_causal
        scores = query @ key.mT / math.sqrt(query.shape[-1]) + mask
        return torch.matmul(self.drop(scores.softmax(-1), rate), value)


class Exported(Network):
    """Saves the module to `file`. Training starts from the weights that it has."""

    def __init__(self, own: nn.Module, job: Job, file: Path, heads: tuple[Head, ...]) -> None:
        self.own, self.file, self.heads = own, file, heads
        sequences = [each for each in job.features if each.max_length]
        exported.save(
            own,
            file,
            dense=job.dense_columns,
            embeddings={each.name: job.dim for each in job.features if not each.max_length},
            sequences={each.name: (each.max_length, job.dim) for each in sequences},
        )

    def at(self, file: Path) -> "Exported":
        """The same, for a copy of its file."""
        moved = copy.copy(self)
        moved.file = file
        return moved

    def spec(self, job: Job) -> dict[str, Any]:
        heads = [given(head) for head in self.heads if head.name]
        return {"exported": {"file": str(self.file), "heads": heads}}

    def module(self, job: Job) -> nn.Module:
        return copy.deepcopy(self.own)

    def random_weights(self, job: Job, generator: torch.Generator) -> dict[str, Tensor]:
        named = itertools.chain(self.own.named_parameters(), self.own.named_buffers())
        persistent = self.own.state_dict()
        return {
            PREFIX + name: value.detach().float().clone()
            for name, value in named
            if name in persistent and value.dtype != torch.bool
        }

    def function(self, job: Job, relu: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
        module = self.module(job)
        trained = {name for name, value in module.named_parameters() if value.requires_grad}
        has_dropout = any(isinstance(each, nn.Dropout) for each in module.modules())

        def call(weights: dict[str, Tensor], features: Features, is_training: bool) -> Tensor:
            own = {key.removeprefix(PREFIX): value for key, value in weights.items()}
            own = {
                name: value if name in trained else value.detach() for name, value in own.items()
            }
            vectors = features.pooled | {name: each[0] for name, each in features.sequences.items()}
            lengths = {name: each[1] for name, each in features.sequences.items()}
            inputs = (features.dense, vectors, lengths) if lengths else (features.dense, vectors)
            keyed = _KeyedDropout(job.seed, features)
            stand_ins: dict[str, Any] = {"dropout": keyed.drop}
            if has_dropout and is_training:
                stand_ins["scaled_dot_product_attention"] = keyed.attend
            with mock.patch.multiple(functional, **stand_ins):
                result = torch.func.functional_call(module.train(is_training), own, inputs)
            if isinstance(result, dict):
                return torch.stack([result[head.name] for head in self.heads], dim=1)
            outputs: Tensor = result.view(len(features.dense), -1)
            return outputs

        return call


def ranker_job(folder: Path) -> Job:
    """An epoch's last batch has three samples, and so leaves one of four ranks without any."""
    items = Table("items", 31, "row_wise")
    features = (
        Feature("user", Table("users", 23)),
        Feature("item", items),
        Feature("history", items, max_length=LENGTH, longest_bag=LENGTH + 2),
    )
    job = replace(job_of(*features, dense="adam"), dim=DIM, samples=12 * 24 + 3, seed=5)
    heads = (Head("rating", "rating", "squared_error", weight=0.3), Head("click"))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = Ranker()
    return replace(job, network=Exported(module, job, folder / "ranker.safetensors", heads))
