"""The way in for models other than DLRM: a Job's `network`."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tests.reference.job import Job
from tests.reference.samples import Samples

LOSSES: dict[str, Callable[..., Tensor]] = {
    "logistic": functional.binary_cross_entropy_with_logits,
    "squared_error": functional.mse_loss,
}


@dataclass(frozen=True)
class Head:
    """Its `label` is `label`, `bought` (0 or 1) or `rating` (any number)."""

    name: str
    label: str = "label"
    loss: str = "logistic"
    weight: float = 1
    input: str | None = None
    threshold: float | None = None

    def labels(self, batch: Samples) -> Tensor:
        values = batch.labels if self.label == "label" else batch.targets[self.label]
        return values if self.threshold is None else (values >= self.threshold).float()


@dataclass(frozen=True)
class Features:
    """What a model sees of a global batch. The dictionaries are in the order of the tables."""

    dense: Tensor
    pooled: dict[str, Tensor]
    # [batch, max_length, dim] with zeros in the padding, and the lengths.
    sequences: dict[str, tuple[Tensor, Tensor]]
    step: int


class _Relus(TorchFunctionMode):
    """Sends every ReLU through the given function."""

    def __init__(self, relu: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._relu = relu

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.relu, functional.relu, Tensor.relu):
            return self._relu(args[0])
        return func(*args, **(kwargs or {}))


class Network(ABC):
    heads: tuple[Head, ...] = (Head(""),)

    @abstractmethod
    def spec(self, job: Job) -> dict[str, Any]:
        """The job file's `model`."""

    @abstractmethod
    def module(self, job: Job) -> nn.Module:
        """From Features to [batch, heads], with Tessera's keys for all but the tables."""

    def random_weights(self, job: Job, generator: torch.Generator) -> dict[str, Tensor]:
        """Large enough that every layer sways the loss."""
        weights = {}
        for key, value in self.module(job).named_parameters():
            bound = math.sqrt(3 / value.shape[-1]) if value.dim() > 1 else 0.3
            weights[key] = torch.empty(value.shape).uniform_(-bound, bound, generator=generator)
            if value.dim() == 1 and key.endswith("weight"):
                weights[key] += 1
        return weights

    def function(self, job: Job, relu: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
        """From the weights, the Features and whether it trains, to the module's outputs."""
        return functools.partial(_call, self.module(job), relu)

    def losses(self, job: Job, outputs: Tensor, batch: Samples) -> Tensor:
        """Each sample's, before its weight."""
        terms = [
            head.weight * LOSSES[head.loss](output, head.labels(batch).to(output), reduction="none")
            for head, output in zip(self.heads, outputs.T, strict=True)
        ]
        return torch.stack(terms).sum(0)

    def scores(self, outputs: Tensor) -> dict[str, Tensor]:
        """The columns that `tessera predict` writes."""
        return {
            "score" if len(self.heads) == 1 else f"score_{head.name}": (
                output.sigmoid() if head.loss == "logistic" else output
            )
            for head, output in zip(self.heads, outputs.T, strict=True)
        }


def _call(
    module: nn.Module,
    relu: Callable[[Tensor], Tensor],
    weights: dict[str, Tensor],
    features: Features,
    is_training: bool,
) -> Tensor:
    module.train(is_training)
    own = {key: weights[key] for key, _ in module.named_parameters()}
    with _Relus(relu):
        outputs: Tensor = torch.func.functional_call(module, own, (features,))
    return outputs
