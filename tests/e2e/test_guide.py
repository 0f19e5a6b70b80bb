"""The commands of docs/guide.md work, and do what it says."""

import json
import os
import re
import sys
from pathlib import Path

import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from tests.e2e.cluster import Process, program

ROOT = Path(__file__).resolve().parents[2]


def blocks(language):
    guide = (ROOT / "docs" / "guide.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", guide, flags=re.DOTALL | re.MULTILINE)


def auc_of(path):
    scores = pq.read_table(path)
    return roc_auc_score(scores["clicked"].to_pylist(), scores["score"].to_pylist())


def test_the_guide_leads_from_raw_parquet_through_daily_retraining(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(program().parent), str(Path(sys.executable).parent), os.defpath])
    script = "\n".join(blocks("sh"))
    with Process(["bash", "-euc", script], env={"PATH": path}, cwd=tmp_path) as shell:
        assert shell.wait() == 0, shell.stderr

    printed = (tmp_path / "job.yaml").read_text().replace(str(tmp_path.resolve()), "/home/me")
    assert blocks("yaml")[0] == printed.replace(", keyed: true", "")

    runs = tmp_path / "runs"
    assert pq.read_metadata(tmp_path / "scores.parquet").num_rows == 8000
    assert auc_of(tmp_path / "scores.parquet") > 0.72
    assert (runs / "latest").resolve() == (runs / "2025-03-05").resolve()
    for day, before in [("2025-03-04", "first"), ("2025-03-05", "2025-03-04")]:
        job = json.loads((runs / day / "job.json").read_text())
        assert Path(job["origin"]["warm_start"]["checkpoint"]).is_relative_to(runs / before)
        assert int(job["samples"]) < 8000
        assert job["eval"]["auc"] > 0.72
