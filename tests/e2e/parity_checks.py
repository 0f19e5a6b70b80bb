"""What several of the parity tests ask of a job's output."""

import torch
from sklearn import metrics

from tests.reference.job import Job
from tests.reference.model import Weights
from tests.reference.parity import Output
from tests.reference.samples import Samples
from tests.reference.trainer import Trainer


def assert_same_bits(left: Output, right: Output) -> None:
    assert left.losses == right.losses
    assert left.export.read_bytes() == right.export.read_bytes()


def expected_metrics(job: Job, weights: Weights, samples: Samples) -> dict[str, float]:
    logits = Trainer(job, weights, torch.float64).logits(samples).detach()
    # Equal rows must tie, whatever their place in the matrix product.
    scores = logits.sigmoid().round(decimals=12).numpy()
    labels, weights = samples.labels.double().numpy(), samples.weights.double().numpy()
    log_loss = metrics.log_loss(labels, scores, sample_weight=weights)
    rate = labels @ weights / weights.sum()
    constant_loss = metrics.log_loss(labels, [rate] * len(labels), sample_weight=weights)
    return {
        "auc": metrics.roc_auc_score(labels, scores, sample_weight=weights),
        "log_loss": log_loss,
        "normalized_entropy": log_loss / constant_loss,
        "calibration": scores @ weights / (labels @ weights),
    }
