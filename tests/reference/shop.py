"""A shop's raw log, and a job that needs every preprocessing module to train on it."""

import random
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import torch

from tests.reference import model, tensor_file
from tests.reference.cases import job_of
from tests.reference.job import LIST_SEPARATOR, Feature, Job, Table
from tests.reference.parity import Inputs
from tests.reference.preprocessing import Row, Spec, table_row
from tests.reference.samples import Bags, Samples

COUNTRIES = ["de", "fr", "côte d'ivoire", "007", "7", "new zealand"]
PRODUCTS = [*(f"product {number}" for number in range(30)), "420701e0", "09008722", "12", "äöü"]

DENSE: dict[str, list[Spec]] = {
    "known_age": [{"standardize": {"mean": 35, "std": 20}}],
    "usual_spend": [{"log1p": {}}],
    "usual_score": [{"standardize": {"mean": 4, "std": 8}}, {"clamp": {"max": 1}}],
}
# The features whose cells are lists, and what comes before their trained transforms.
SPARSE: dict[str, list[Spec]] = {
    "prices": [{"bucketize": {"boundaries": [1, 2.5, 5, 7.25]}}],
    "pages": [
        {"clamp": {"min": 1, "max": 20}},
        {"truncate": {"max_length": 3}},
        {"fill_missing": {"value": "0"}},
    ],
    "recent": [{"fill_missing": {"value": "nothing"}}, {"hash": {}}],
    "history": [{"hash": {}}],
}
_UNHASHED = (
    Feature("age_group", Table("age_group", 4, "data_parallel")),
    Feature("country_row", Table("country", len(COUNTRIES) + 1, "table_wise")),
    Feature("prices", Table("prices", 5, "column_wise", "mean")),
    Feature("pages", Table("pages", 21, "row_wise"), half_life=3),
)
_HASHED = (
    Feature("recent", Table("recent", 37, "grid"), weighted=True),
    Feature("history", Table("history", 41, "row_wise"), positions=4, top_k=2),
    Feature("crossed", Table("crossed", 101, "table_row_wise"), positions=2),
)
JOB = job_of(*_UNHASHED, *_HASHED, dense="adam")
# For hosts that lack the xxHash library.
JOB_WITHOUT_HASHES = replace(JOB, features=_UNHASHED)


def _modules(job: Job, countries: Path) -> list[Spec]:
    """Readers come before what they read."""

    def module(name: str, inputs: list[str], **transform: Spec) -> Spec:
        return {"name": name, "inputs": inputs, "transform": transform}

    hashed = [
        module("crossed", ["age_group", "recent", "country_row"], cross={}),
        module("recent", ["history"], truncate={"max_length": 3, "keep": "last"})
        | {"separator": LIST_SEPARATOR},
    ]
    unhashed = [
        module("age_group", ["known_age"], bucketize={"boundaries": [18, 30, 50]}),
        module("known_age", ["age"], fill_missing={"value": "30"}),
        module("country_row", ["country"], vocabulary={"file": str(countries)}),
        module("usual", ["spend", "score"], clamp={"min": -3, "max": 15})
        | {"outputs": ["usual_spend", "usual_score"]},
    ]
    return hashed + unhashed if _HASHED[0] in job.features else unhashed


def _random_cells(chance: random.Random) -> dict[str, str]:
    """Cells and items may be missing, and numbers often lie on a boundary or beyond a limit."""

    def maybe(value: object) -> str:
        return "" if chance.random() < 0.15 else str(value)

    def with_gaps(values: list[object]) -> list[object]:
        # A lone missing item would be an empty cell, which has no item to weigh.
        return values if len(values) == 1 else [maybe(value) for value in values]

    def quarters(low: int, high: int) -> float:
        return chance.randint(4 * low, 4 * high) / 4

    history, pages, prices = (range(chance.randint(0, 6)) for _ in range(3))
    lists: dict[str, list[object]] = {
        "history": with_gaps([chance.choice(PRODUCTS) for _ in history]),
        "recent_weight": [quarters(-1, 2) for _ in history],
        "pages": with_gaps([chance.randint(-3, 30) for _ in pages]),
        "pages_age": [quarters(0, 8) for _ in pages],
        "prices": with_gaps([quarters(0, 9) for _ in prices]),
    }
    age = chance.choice([12, 18, 25, 30, 49, 50, 70])
    return {
        "label": str(int(age + chance.randint(-30, 30) > 35)),
        "age": maybe(age),
        "spend": maybe(quarters(-6, 20)),
        "score": maybe(quarters(-6, 20)),
        "country": maybe(chance.choice([*COUNTRIES, "atlantis", "DE"])),
        **{name: LIST_SEPARATOR.join(map(str, items)) for name, items in lists.items()},
    }


def _bags(feature: Feature, rows: list[Row]) -> Bags:
    bags = [row.items(feature.name, SPARSE.get(feature.name, [])) for row in rows]

    def beside(suffix: str, default: float) -> torch.Tensor:
        pairs = zip(rows, bags, strict=True)
        numbers = (row.beside(bag, f"{feature.name}_{suffix}", default) for row, bag in pairs)
        return torch.tensor(list(chain(*numbers)))

    return Bags(
        offsets=torch.tensor([0, *accumulate(map(len, bags))]),
        ids=torch.tensor([table_row(item, feature.table.rows) for item in chain(*bags)]),
        weights=beside("weight", 1) if feature.weighted else None,
        ages=beside("age", 0) if feature.half_life else None,
    )


def _spec(job: Job, data: Path, weights: Path, modules: list[Spec]) -> Spec:
    spec = job.spec(data, weights)
    _, *sparse = spec["features"]
    for feature in sparse:
        (column,) = feature["columns"]
        feature["transforms"] = SPARSE.get(column, []) + feature.get("transforms", [])
        if column not in SPARSE:
            del feature["separator"]
    dense = [{"columns": [name], "transforms": transforms} for name, transforms in DENSE.items()]
    return spec | {"features": dense + sparse, "postproc": modules}


def write_inputs(job: Job, folder: Path, seed: int = 0) -> Inputs:
    """Tessera gets the raw log, and the reference what the modules' model makes of it."""
    folder.mkdir(parents=True, exist_ok=True)
    data, weights = folder / "log.tsv", folder / "initial.safetensors"
    chance = random.Random(seed)
    log = [_random_cells(chance) for _ in range(job.samples)]
    lines = [list(log[0]), *(list(cells.values()) for cells in log)]
    data.write_text("".join("\t".join(line) + "\n" for line in lines), encoding="utf-8")
    countries = folder / "countries.txt"
    countries.write_text("\n".join(COUNTRIES) + "\n", encoding="utf-8")
    initial = model.random_weights(job, seed)
    tensor_file.save(weights, initial)

    modules = _modules(job, countries)
    rows = [Row(modules, cells) for cells in log]
    samples = Samples(
        labels=torch.tensor([row.number("label", []) for row in rows]),
        weights=torch.ones(len(rows)),
        dense=torch.tensor([[row.number(*each) for each in DENSE.items()] for row in rows]),
        bags={feature.name: _bags(feature, rows) for feature in job.features},
    )
    return Inputs(samples, initial, _spec(job, data, weights, modules))
