"""What "the same model, up to rounding" means.

Both Tessera and PyTorch in float32 are measured against PyTorch in float64, and Tessera's error may
be a fixed multiple of PyTorch's own.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tests.reference.job import Job
from tests.reference.model import Weights

FLOAT32_FACTOR = 10
# PyTorch's error on a tensor of one or two elements can be zero by luck.
FLOOR_IN_ULPS = 4
# Stochastic rounding has twice the variance of the reference's rounding to nearest.
REDUCED_FACTOR = 4


@dataclass(frozen=True)
class Deviation:
    name: str
    error: float
    allowed: float
    # How far training took the tensor. An allowance that is not well below this proves nothing.
    moved: float

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed < self.moved / 10

    def __str__(self) -> str:
        return (
            f"{self.name}: off by {self.error:.2e}, where {self.allowed:.2e} is allowed "
            f"and training moved it by {self.moved:.2e}"
        )


def _largest(tensor: Tensor) -> float:
    return tensor.detach().abs().max().item()


def float32_allowance(exact: Tensor, rounded: Tensor, magnitude: float) -> float:
    ulp = torch.finfo(torch.float32).eps * 2.0 ** torch.tensor(magnitude).log2().floor().item()
    return float(max(FLOAT32_FACTOR * _largest(rounded - exact), FLOOR_IN_ULPS * ulp))


def compare_float32(
    found: Weights, initial: Weights, exact: Weights, rounded: Weights
) -> list[Deviation]:
    """Judges each tensor by its worst element."""
    deviations = []
    for name, truth in exact.items():
        magnitude = max(_largest(truth), _largest(initial[name]))
        allowed = float32_allowance(truth, rounded[name], magnitude)
        moved = _largest(truth - initial[name])
        deviations.append(Deviation(name, _largest(found[name] - truth), allowed, moved))
    return deviations


def compare_scores(found: Tensor, exact_logits: Tensor, rounded_logits: Tensor) -> Deviation:
    """Scores are probabilities."""
    exact, rounded = exact_logits.detach().sigmoid(), rounded_logits.detach().sigmoid()
    return compare_column("scores", found, exact, rounded)


def compare_column(name: str, found: Tensor, exact: Tensor, rounded: Tensor) -> Deviation:
    """The scores' spread takes the place of what training moved."""
    allowed = float32_allowance(exact, rounded, _largest(exact))
    return Deviation(name, _largest(found - exact), allowed, _largest(exact - exact.mean()))


def distance(left: Weights, right: Weights, names: list[str]) -> float:
    """The root mean square of the differences in the named tensors."""
    differences = [(left[name].double() - right[name].double()).flatten() for name in names]
    return torch.cat(differences).detach().square().mean().sqrt().item()


def groups(job: Job, weights: Weights) -> dict[str, list[str]]:
    """Each table alone and the dense layers together, so that no group is small."""
    tables = {table.key: [table.key] for table in job.tables}
    return tables | {"the dense layers": [name for name in weights if name not in tables]}


def compare_reduced(
    job: Job, found: Weights, initial: Weights, exact: Weights, rounded: Weights
) -> list[Deviation]:
    """For 16-bit jobs, where single elements are at the mercy of one rounding."""
    return [
        Deviation(
            group,
            error=distance(found, exact, names),
            allowed=REDUCED_FACTOR * distance(rounded, exact, names),
            moved=distance(exact, initial, names),
        )
        for group, names in groups(job, exact).items()
    ]
