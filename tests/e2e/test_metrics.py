"""A job's metrics against scikit-learn's, on the same outputs.

The models are so narrow that an output is one product, which NumPy repeats bit for bit. Their few
distinct ids make most outputs tie.
"""

import csv

import numpy as np
import pytest
from sklearn import metrics

from tests.e2e.two_hosts import on
from tests.reference.parity import run_spec

BOUND = 1e-9  # As docs/metrics.md states.
ROWS = 400
TOP_K = [1, 4]


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(5)
    return {
        "user": random.integers(0, 60, ROWS),
        "item": random.integers(0, 9, ROWS),
        "click": (random.random(ROWS) < 0.3).astype(int),
        "stars": random.integers(0, 11, ROWS) / 2,
        "weight": random.integers(0, 6, ROWS) / 4,
    }


@pytest.fixture
def evaluate(columns, pool, tmp_path):
    """Trains a few steps, and scores the same rows."""

    def run(workers, data, features, model, batch_size):
        path = tmp_path / "rows.csv"
        with path.open("w") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        spec = {
            "data": {"train": [str(path)], "eval": [str(path)], "weight": "weight", **data},
            "features": features,
            "model": model,
            "train": {"batch_size": batch_size, "max_steps": 3, "top_k": TOP_K},
        }
        return run_spec(spec, tmp_path, on(pool, workers))

    return run


def tensor(output, *parts):
    (found,) = (each for key, each in output.weights.items() if set(parts) <= set(key.split(".")))
    return found.numpy().ravel()


def recall_score(labels, scores, k):
    """From the gains that DCG finds at each rank, which are averaged over ties."""
    if len(labels) <= k:
        return 1.0
    dcg = [0] + [metrics.dcg_score([labels], [scores], k=top) for top in range(1, k + 1)]
    return np.diff(dcg) @ np.log2(np.arange(k) + 2) / labels.sum()


def ndcg_score(labels, scores, k):
    return metrics.ndcg_score([labels], [scores], k=k) if len(labels) > 1 else 1.0


def ranking_metrics(queries, scorers):
    """Each query is (labels, scores, weight)."""
    weights = [weight for _, _, weight in queries]
    return {
        f"{name}@{k}": np.average([score(y, s, k) for y, s, _ in queries], weights=weights)
        for name, score in scorers.items()
        for k in TOP_K
    }


def groups_of(columns, labels, scores):
    weights = columns["weight"]
    members = ((columns["user"] == user) & (weights > 0) for user in set(columns["user"]))
    return [(labels[each], scores[each], weights[each]) for each in members if each.any()]


def within_groups(groups, scorers):
    return ranking_metrics([(y, s, w.mean()) for y, s, w in groups if y.any()], scorers)


def grouped_auc(groups):
    mixed = [(y, s, w) for y, s, w in groups if 0 < y.mean() < 1]
    aucs = [metrics.roc_auc_score(y, s, sample_weight=w) for y, s, w in mixed]
    return np.average(aucs, weights=[w.sum() for _, _, w in mixed])


@pytest.mark.parametrize("workers", [1, 3])
def test_each_heads_metrics_are_those_of_scikit_learn(evaluate, columns, workers):
    heads = [
        {"label": "click", "input": "item"},
        {"label": "stars", "input": "item", "loss": "squared_error"},
    ]
    features = [{"columns": ["item"], "embedding": {"rows": 9, "dim": 1}}]
    output = evaluate(workers, {"group": "user"}, features, {"graph": {"heads": heads}}, 64)

    vectors = tensor(output, "embedding_bags", "item")[columns["item"]]
    logits, values = (
        (vectors * tensor(output, head, "weight") + tensor(output, head, "bias")).astype(float)
        for head in ("click", "stars")
    )
    clicks, stars, weights = columns["click"], columns["stars"], columns["weight"]
    scores = 1 / (1 + np.exp(-logits))
    log_loss = metrics.log_loss(clicks, scores, sample_weight=weights)
    rates = np.full(ROWS, np.average(clicks, weights=weights))
    groups = groups_of(columns, clicks, logits)
    click = {
        "auc": metrics.roc_auc_score(clicks, logits, sample_weight=weights),
        "log_loss": log_loss,
        "normalized_entropy": log_loss / metrics.log_loss(clicks, rates, sample_weight=weights),
        "calibration": scores @ weights / (clicks @ weights),
        "grouped_auc": grouped_auc(groups),
        **within_groups(groups, {"recall": recall_score, "ndcg": ndcg_score}),
    }
    rating = {
        "rmse": metrics.root_mean_squared_error(stars, values, sample_weight=weights),
        **within_groups(groups_of(columns, stars, values), {"ndcg": ndcg_score}),
    }
    expected = {f"click/{name}": value for name, value in click.items()}
    expected |= {f"stars/{name}": value for name, value in rating.items()}
    assert output.job["eval"] == pytest.approx(expected, rel=0, abs=BOUND)


@pytest.mark.parametrize("workers", [1, 3])
def test_two_towers_rank_their_items_as_scikit_learn_does(evaluate, columns, workers):
    # A third of the users are out of range, and so have a vector of zeros that ties all items.
    features = [
        {"columns": ["user"], "embedding": {"rows": 40, "dim": 1, "out_of_range": "drop"}},
        {"columns": ["item"], "embedding": {"rows": 9, "dim": 1}},
    ]
    towers = {"query": {"inputs": ["user"]}, "item": {"inputs": ["item"]}, "normalize": False}
    output = evaluate(workers, {}, features, {"two_tower": towers}, ROWS)

    users = np.pad(tensor(output, "embedding_bags", "user"), (0, 20))
    items = tensor(output, "embedding_bags", "item")
    scores = np.outer(users[columns["user"]], items).astype(float)
    labels = np.eye(9)[columns["item"]]
    found = dict(output.job["eval"])
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    loss = metrics.log_loss(labels, chances, sample_weight=columns["weight"])
    # The model itself finds each sample's loss, in float32.
    assert found.pop("softmax_loss") == pytest.approx(loss, rel=4 * np.finfo(np.float32).eps)
    queries = list(zip(labels, scores, columns["weight"], strict=True))
    expected = ranking_metrics(queries, {"recall": recall_score, "ndcg": ndcg_score})
    assert found == pytest.approx(expected, rel=0, abs=BOUND)
