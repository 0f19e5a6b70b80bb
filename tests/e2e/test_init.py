"""`tessera init` prints jobs that train well as they stand."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.e2e.cluster import tessera


def drafted(folder, *args):
    path = folder / "job.yaml"
    path.write_text(tessera("init", *args).stdout)
    return path


def test_movietweetings_reaches_its_auc_with_no_edit(shared, pool, tmp_path):
    data = shared / "data" / "movietweetings"
    job = pool.submit(drafted(tmp_path, data / "train.parquet", "--label=label"), 1)
    assert int(job["samples"]) == pytest.approx(72_000, rel=0.01)
    assert job["eval"]["auc"] >= 0.79

    job = pool.submit(drafted(tmp_path, data, "--label=label"), 1)
    assert job["spec"]["data"]["eval"] == [str(data / "test.parquet")]
    assert int(job["samples"]) == 80_000
    assert job["eval"]["auc"] >= 0.79


def test_criteo_trains_as_well_as_its_own_job(shared, pool, tmp_path):
    path = drafted(tmp_path, shared / "data" / "criteo", "--label=c1")
    assert pool.submit(path, 1)["eval"]["auc"] >= 0.735


def test_a_spreadsheet_of_ratings_without_numeric_features(pool, tmp_path):
    random = np.random.default_rng(0)
    users, films = random.integers(60, size=3000), random.integers(40, size=3000)
    stars = np.clip(3 + (users % 3 - 1) + (films % 2 - 0.5) + random.normal(size=3000), 1, 5)
    rows = zip(users, films, stars, strict=True)
    lines = [f"u{user};f{film};{round(2 * x) / 2}" for user, film, x in rows]
    text = "\r\n".join(["Ratings", "", "Viewer: name;1..3; Stars", *lines]).replace(".5", ",5")
    (tmp_path / "ratings.csv").write_text(text.replace(".0", ""), encoding="utf-16", newline="")

    refused = tessera("init", "ratings.csv", "--label=stars", cwd=tmp_path, check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "runs from 1 to 5" in refused.stderr
    assert "--threshold 3" in refused.stderr

    flags = ["--label=stars", "--threshold=3.5", "--json"]
    printed = json.loads(tessera("init", "ratings.csv", *flags, cwd=tmp_path).stdout)
    assert printed["train"]["early_stopping"]["metric"] == "log_loss"
    assert [feature["columns"] for feature in printed["features"]] == [["Viewer: name"], ["1..3"]]
    assert pool.submit(printed, 1)["best"]["eval"]["auc"] > 0.75


def test_parquet_without_ids(pool, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    columns = {
        "y": random.logistic(size=3000) < 2 * x**2 - 2,
        "x": pa.array(1e6 + x, mask=random.random(3000) < 0.02),
        "address": [{"street": "a"}] * 3000,
        "vector": random.normal(size=(3000, 2)).tolist(),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    result = tessera("init", tmp_path / "a.parquet", "--label=y")
    for stream in (result.stdout, result.stderr):
        assert '"address": it holds structs' in stream
        assert '"vector": it holds lists of fractions' in stream
    (tmp_path / "job.yaml").write_text(result.stdout)
    assert pool.submit(tmp_path / "job.yaml", 1)["best"]["eval"]["auc"] > 0.75


def test_data_that_is_not_there(tmp_path):
    result = tessera("init", tmp_path / "nothing.csv", "--label=y", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "nothing matches" in result.stderr
