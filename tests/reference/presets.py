"""DeepFM and two towers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.reference.blocks import Mlp
from tests.reference.job import Job
from tests.reference.network import Features, Network
from tests.reference.samples import Samples


def _holding(**children: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(children)


class _DeepFm(nn.Module):
    def __init__(self, job: Job, hidden: int, deep: int) -> None:
        super().__init__()
        bottom = [nn.Linear(job.dense_inputs, hidden), nn.ReLU(), nn.Linear(hidden, job.dim)]
        wide = nn.Sequential(nn.Linear((len(job.features) + 1) * job.dim, deep), nn.ReLU())
        self.dense_arch = _holding(model=nn.Sequential(*bottom, nn.ReLU()))
        self.inter_arch = _holding(deep_fm=_holding(dense_module=wide))
        self.over_arch = _holding(model=nn.Sequential(nn.Linear(job.dim + deep + 1, 1)))

    def forward(self, features: Features) -> Tensor:
        dense = self.dense_arch["model"](features.dense)
        values = torch.cat([dense, *features.pooled.values()], 1)
        deep = self.get_submodule("inter_arch.deep_fm.dense_module")(values)
        pairs = (values.sum(1, keepdim=True).square() - values.square().sum(1, keepdim=True)) / 2
        logits: Tensor = self.over_arch["model"](torch.cat([dense, deep, pairs], 1))
        return logits


@dataclass(frozen=True)
class DeepFm(Network):
    hidden: int = 10
    deep: int = 7

    def spec(self, job: Job) -> dict[str, Any]:
        return {"deepfm": {"hidden": self.hidden, "deep": self.deep}}

    def module(self, job: Job) -> nn.Module:
        return _DeepFm(job, self.hidden, self.deep)


@dataclass(frozen=True)
class Tower:
    """`inputs` are sparse features, and `dense` for all dense ones."""

    inputs: tuple[str, ...]
    widths: tuple[int, ...] = ()

    def layers(self, job: Job) -> nn.Module:
        widths = {each.name: job.dim_of(each.table) for each in job.features}
        width = sum(widths.get(name, job.dense_inputs) for name in self.inputs)
        if not self.widths:
            return nn.Identity()
        *hidden, last = self.widths
        if not hidden:
            return nn.Linear(width, last)
        return nn.Sequential(Mlp(width, hidden), nn.Linear(hidden[-1], last))

    def joined(self, features: Features) -> Tensor:
        return torch.cat([features.pooled.get(name, features.dense) for name in self.inputs], 1)


class _TwoTower(nn.Module):
    """It gives [2, batch, dim]: the queries and the items."""

    def __init__(self, job: Job, settings: "TwoTower") -> None:
        super().__init__()
        self._settings = settings
        self.query_tower = settings.query.layers(job)
        self.item_tower = settings.item.layers(job)

    def forward(self, features: Features) -> Tensor:
        queries = self.query_tower(self._settings.query.joined(features))
        items = self.item_tower(self._settings.item.joined(features))
        vectors = torch.stack([queries, items])
        return functional.normalize(vectors, dim=2) if self._settings.normalize else vectors


@dataclass(frozen=True)
class TwoTower(Network):
    query: Tower
    item: Tower
    temperature: float = 0.5
    normalize: bool = True
    item_id: tuple[str, ...] = ()

    def spec(self, job: Job) -> dict[str, Any]:
        towers = {
            side: {"inputs": list(tower.inputs), "widths": list(tower.widths)}
            for side, tower in [("query", self.query), ("item", self.item)]
        }
        settings = {"temperature": self.temperature, "normalize": self.normalize}
        return {"two_tower": {**towers, **settings, "item_id": list(self.item_id)}}

    def module(self, job: Job) -> nn.Module:
        return _TwoTower(job, self)

    def items(self, batch: Samples) -> Sequence[str]:
        """For each sample, a text that is the same for the same item."""

        def values(name: str, sample: Samples) -> Any:
            return (sample.dense if name == "dense" else sample.bags[name].ids).tolist()

        samples = (batch.rows(row, row + 1) for row in range(len(batch)))
        names = self.item_id or self.item.inputs
        return [str([values(name, sample) for name in names]) for sample in samples]

    def losses(self, job: Job, outputs: Tensor, batch: Samples) -> Tensor:
        queries, vectors = outputs
        items = self.items(batch)
        differs = torch.tensor([[own != other for other in items] for own in items])
        is_candidate = differs & (batch.weights != 0) | torch.eye(len(batch), dtype=torch.bool)
        logits = (queries @ vectors.T / self.temperature).masked_fill(~is_candidate, -math.inf)
        own = torch.arange(len(batch))
        return functional.cross_entropy(logits, own, reduction="none") * batch.labels.to(logits)

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"score": outputs.prod(0).sum(1)}
