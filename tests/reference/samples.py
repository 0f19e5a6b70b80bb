"""Rows of training data, as tensors and as a file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
import torch

from tests.reference.job import LIST_SEPARATOR, Feature, Job


@dataclass(frozen=True)
class Bags:
    """One feature's ids. Sample i has `ids[offsets[i]:offsets[i + 1]]`."""

    offsets: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor | None
    ages: torch.Tensor | None = None

    @property
    def samples(self) -> torch.Tensor:
        """For each id, the sample that it belongs to."""
        return torch.repeat_interleave(self.offsets.diff())

    @property
    def positions(self) -> torch.Tensor:
        """For each id, its place in its bag."""
        return torch.arange(len(self.ids)) - self.offsets[self.samples]

    def rows(self, begin: int, end: int) -> "Bags":
        offsets = self.offsets[begin : end + 1]
        span = slice(int(offsets[0]), int(offsets[-1]))
        weights = None if self.weights is None else self.weights[span]
        ages = None if self.ages is None else self.ages[span]
        return Bags(offsets - offsets[0], self.ids[span], weights, ages)

    def truncated(self, length: int) -> "Bags":
        """The first ids of each bag, without their weights."""
        kept = torch.nonzero(self.positions < length)[:, 0]
        return Bags(torch.searchsorted(kept, self.offsets), self.ids[kept], None)


@dataclass(frozen=True)
class Samples:
    labels: torch.Tensor
    weights: torch.Tensor
    dense: torch.Tensor
    bags: dict[str, Bags]
    # The columns that other heads may learn.
    targets: dict[str, torch.Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, begin: int, end: int) -> "Samples":
        span = slice(begin, end)
        bags = {name: bags.rows(begin, end) for name, bags in self.bags.items()}
        targets = {name: values[span] for name, values in self.targets.items()}
        return Samples(self.labels[span], self.weights[span], self.dense[span], bags, targets)

    def batches(self, batch_size: int, steps: int) -> Iterator["Samples"]:
        """In file order, epoch after epoch. An epoch's last batch may be smaller."""
        for begin in islice(cycle(range(0, len(self), batch_size)), steps):
            yield self.rows(begin, begin + batch_size)


def _uniform(random: np.random.Generator, low: float, high: float, *shape: int) -> torch.Tensor:
    """Multiples of 1/256, which text and float32 both hold exactly."""
    steps = random.integers(int(low * 256), int(high * 256), shape)
    return torch.from_numpy(steps).float() / 256


def _random_bags(feature: Feature, count: int, random: np.random.Generator) -> Bags:
    lengths = random.integers(feature.shortest_bag, feature.longest_bag + 1, count)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    # Skewed, so that ids repeat within bags and batches, while other rows rest for many steps.
    popularity = (random.random(offsets[-1]) ** 2 * feature.table.rows).astype(np.int64)
    ids = random.permutation(feature.table.rows)[popularity]
    weights = _uniform(random, -0.5, 1.5, len(ids)) if feature.weighted else None
    ages = _uniform(random, -1, 8, len(ids)).clamp(min=0) if feature.half_life else None
    return Bags(torch.from_numpy(offsets), torch.from_numpy(ids), weights, ages)


def random_samples(job: Job, seed: int) -> Samples:
    """Some bags are empty, and with sample weights some samples weigh nothing."""
    random = np.random.default_rng(seed)
    dense = _uniform(random, -2, 2, job.samples, job.dense_inputs)
    labels = (dense[:, :1].sum(1) + _uniform(random, -2, 2, job.samples) > 0.5).float()
    weights = torch.ones(job.samples)
    if job.sample_weights:
        weights = _uniform(random, -0.25, 3, job.samples).clamp(min=0)
    bags = {feature.name: _random_bags(feature, job.samples, random) for feature in job.features}
    targets = {}
    if job.network and any(head.label != "label" for head in job.network.heads):
        targets["bought"] = (labels + _uniform(random, -1, 1, job.samples) > 0.75).float()
        targets["rating"] = 2 + labels + _uniform(random, -2, 2, job.samples)
    return Samples(labels, weights, dense, bags, targets)


def _list_cells(values: torch.Tensor, offsets: torch.Tensor) -> list[str]:
    texts = [str(value) for value in values.tolist()]
    return [LIST_SEPARATOR.join(texts[begin:end]) for begin, end in pairwise(offsets.tolist())]


def write_tsv(path: Path, job: Job, samples: Samples) -> None:
    numbers = {"label": samples.labels, "weight": samples.weights, **samples.targets}
    numbers.update(zip(job.dense_columns, samples.dense.T, strict=True))
    columns = {name: [str(cell) for cell in cells.tolist()] for name, cells in numbers.items()}
    for name, bags in samples.bags.items():
        columns[name] = _list_cells(bags.ids, bags.offsets)
        if bags.weights is not None:
            columns[f"{name}_weight"] = _list_cells(bags.weights, bags.offsets)
        if bags.ages is not None:
            columns[f"{name}_age"] = _list_cells(bags.ages, bags.offsets)
    lines = [tuple(columns), *zip(*columns.values(), strict=True)]
    path.write_text("".join("\t".join(line) + "\n" for line in lines))


def read_tsv(path: Path, job: Job, separator: str = LIST_SEPARATOR) -> Samples:
    """Reads labels, dense features, ids and the ids' weights."""
    with path.open() as file:
        lines = (line.rstrip("\n").split("\t") for line in file)
        names = next(lines)
        columns = dict(zip(names, zip(*lines, strict=True), strict=True))

    def numbers(name: str, dtype: type = np.float32) -> torch.Tensor:
        text = separator.join(filter(None, columns[name]))
        return torch.from_numpy(np.fromstring(text, dtype=dtype, sep=separator))

    bags = {}
    for feature in job.features:
        lengths = [cell.count(separator) + 1 if cell else 0 for cell in columns[feature.name]]
        weights = f"{feature.name}_weight"
        bags[feature.name] = Bags(
            offsets=torch.tensor([0, *lengths]).cumsum(0),
            ids=numbers(feature.name, np.int64),
            weights=numbers(weights) if weights in columns else None,
        )
    labels = numbers("label")
    dense = torch.stack([numbers(name) for name in job.dense_columns], dim=1)
    return Samples(labels, torch.ones_like(labels), dense, bags)
