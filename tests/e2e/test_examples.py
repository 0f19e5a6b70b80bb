"""The jobs in examples/ run as they stand, and learn, on less of the data that its README makes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.cluster import tessera
from tests.e2e.two_hosts import on

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
# A model that has learned nothing has an AUC of 0.5, and among 140 items a recall@10 of 0.07.
LEAST = {
    "dlrm": {"auc": 0.7},
    "dcn_v2": {"auc": 0.7},
    "deepfm": {"auc": 0.7},
    "two_tower": {"recall@10": 0.15},
    "multi_task": {"click/auc": 0.7, "buy/auc": 0.7},
    "sequence": {"auc": 0.7},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for job in EXAMPLES.glob("*.yaml"):
        shutil.copy(job, folder)
    flags = "--out data/clicks --table-rows 2000,2000,500,24 --weighted-share 0"
    assert f"tessera synth {flags}\n" in (EXAMPLES / "README.md").read_text()
    tessera("synth", *flags.split(), "--samples=15000", "--eval-samples=2000", cwd=folder)
    with (folder / "data" / "shop.csv").open("w") as file:
        subprocess.run([sys.executable, EXAMPLES / "shop_log.py", "25000"], stdout=file, check=True)
    return folder


@pytest.mark.parametrize("name", sorted(job.stem for job in EXAMPLES.glob("*.yaml")))
def test_it_learns(pool, folder, name):
    on(pool, 2)(folder / f"{name}.yaml", folder / name)
    found = json.loads((folder / name / "job.json").read_text())["eval"]
    for metric, least in LEAST[name].items():
        assert found[metric] > least, found
