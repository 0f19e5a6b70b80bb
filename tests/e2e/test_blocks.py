"""Every setting of every block trains as in PyTorch. test_models.py has whole models of them."""

from dataclasses import replace

import pytest

from tests.reference.cases import job_of, with_sharded_dense
from tests.reference.graph import Graph, block
from tests.reference.job import Feature, Table
from tests.reference.network import Head

ITEMS = Table("items", 17, "row_wise")
USER = Feature("user", Table("users", 29, "table_wise"), shortest_bag=1, longest_bag=1)
ITEM = Feature("item", ITEMS, shortest_bag=1, longest_bag=1)
# Some are empty, and some are cut.
HISTORY = Feature("history", ITEMS, longest_bag=12, max_length=10)

# The blocks of a graph, and those that have a head of their own.
GRAPHS = {
    "vectors": (
        [
            block("bottom", "dense", "mlp", widths=[12]),
            block("pairs", "user item bottom", "factorization_machine"),
            block("products", "user item bottom", "factorization_machine", elementwise=True),
            block("normal", "user dense", "layer_norm", epsilon=0.01),
            block("normal_dense", "dense", "layer_norm"),
            block("dropped", "normal", "dropout", rate=0.4),
            block("dropped_too", "normal", "dropout", rate=0.4),
        ],
        "pairs products normal_dense dropped dropped_too",
    ),
    "experts": (
        [
            block("mixed", "user dense", "mixture_of_experts", experts=9, widths=[5, 3]),
            block("mixed_dense", "dense", "mixture_of_experts", experts=2, widths=[4]),
            block("a", "user item", "mlp", widths=[12]),
            block("b", "user item", "mlp", widths=[12]),
            block("first", "item a b", "gate"),
            block("second", "dense a b user", "gate"),
        ],
        "mixed mixed_dense first second",
    ),
    "target_attention": (
        [
            block("dots", "item history", "target_attention"),
            block("raw_dots", "user history", "target_attention", softmax=False),
            block("scored", "item history", "target_attention", widths=[9]),
            block("din", "user history", "target_attention", widths=[7, 4], softmax=False),
        ],
        "dots raw_dots scored din",
    ),
    "self_attention": (
        [
            block("plain", "history", "self_attention"),
            block("causal", "history", "self_attention", heads=3, causal=True, residual=True),
            block("dropped", "causal", "dropout", rate=0.2),
            block("normal", "dropped", "layer_norm"),
            block("placed", "normal", "self_attention", heads=4, positions=True, residual=True),
            block("sum", "plain", "pool", mode="sum"),
            block("mean", "placed", "pool"),
            block("last", "causal", "pool", mode="last"),
        ],
        "sum mean last",
    ),
}


def job_for(name):
    """Under SGD a gradient that is off by a factor shows. One of 3 workers has an empty batch."""
    blocks, outputs = GRAPHS[name]
    is_sequential = "attention" in name
    features = [HISTORY] if is_sequential else []
    if name != "self_attention":
        features += [USER, ITEM]
    heads = [Head(f"of_{output}", input=output) for output in outputs.split()]
    return replace(
        job_of(*features, dense="sgd"),
        dim=12,
        batch_size=25,
        samples=277,
        seed=5,
        dense_inputs=0 if is_sequential else 3,
        network=Graph(blocks, heads),
    )


@pytest.mark.parametrize("name", GRAPHS)
def test_blocks_match_pytorch(matches, name):
    matches(job_for(name), 1)


@pytest.mark.parametrize("name", GRAPHS)
def test_blocks_match_pytorch_on_3_workers_with_sharded_parameters(matches, name):
    matches(with_sharded_dense(job_for(name), unit_size=500), 3)
