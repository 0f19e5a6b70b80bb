"""Trained weights for the ids of a bag, left to autograd."""

import math

import torch
from torch import Tensor

from tests.reference.job import Feature
from tests.reference.model import Weights
from tests.reference.samples import Bags


def _highest(bags: Bags, scores: Tensor, k: int) -> Tensor:
    """The indices of each bag's k highest scores, in the bag's order. Sorting is stable."""
    values, kept = scores.tolist(), []
    for bag in map(range, bags.offsets[:-1], bags.offsets[1:]):
        kept += sorted(sorted(bag, key=lambda index: -values[index])[:k])
    return torch.tensor(kept, dtype=torch.int64)


def weigh(feature: Feature, weights: Weights, bags: Bags) -> Bags:
    """The ids that the feature looks up, with their weights."""
    if feature.max_length:
        return bags.truncated(feature.max_length)
    id_weights = bags.weights
    if feature.positions:
        positions = bags.positions.clamp(max=feature.positions - 1)
        id_weights = weights[feature.position_key][positions]
    if feature.half_life:
        assert bags.ages is not None
        id_weights = torch.exp(-weights[feature.rate_key].exp() * bags.ages)
    if not feature.top_k:
        return Bags(bags.offsets, bags.ids, id_weights)
    assert id_weights is not None
    kept = _highest(bags, id_weights, feature.top_k)
    return Bags(torch.searchsorted(kept, bags.offsets), bags.ids[kept], id_weights[kept])


def closest_call(feature: Feature, weights: Weights) -> float:
    """The least gap between the weights of an id that top_k keeps and one that it drops.

    Weights that are exactly equal are shared or not yet trained, and so are equal in every run.
    """
    if not feature.top_k:
        return math.inf
    by_position = weights[feature.position_key].tolist()
    by_position += by_position[-1:] * feature.top_k
    gaps = []
    for length in range(feature.top_k + 1, len(by_position) + 1):
        ranked = sorted(by_position[:length], reverse=True)
        kept, dropped = ranked[: feature.top_k], ranked[feature.top_k :]
        gaps += [high - low for high in kept for low in dropped if high != low]
    return float(min(gaps, default=math.inf))
