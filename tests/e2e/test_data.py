"""Files as pyarrow writes them, through the real programs."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from tests.e2e.cluster import Cluster, Json, tessera, train


@pytest.fixture(scope="module")
def pool():
    with Cluster() as cluster:
        cluster.add_launcher(2)
        yield cluster


def table_of(ids, id_type=None) -> pa.Table:
    rows = np.arange(len(ids))
    return pa.table({"label": rows % 2, "price": np.cos(rows), "item": pa.array(ids, id_type)})


def job_on(data: Path, rows: int = 10, batch_size: int = 4, **embedding) -> Json:
    return {
        "data": {"train": [data], "label": "label"},
        "features": [
            {"columns": ["price"]},
            {"columns": ["item"], "embedding": {"rows": rows, "dim": 4, **embedding}},
        ],
        "model": {"dlrm": {"bottom": [32, 4], "top": [32, 1]}},
        "train": {"batch_size": batch_size},
    }


def weights_of(pool: Cluster, job: Json, out: Path, workers: int = 2) -> dict[str, np.ndarray]:
    pool.submit(job, workers, out)
    return load_file(out / "export" / "model.safetensors")


def assert_same(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(actual[name], tensor, err_msg=name)


def test_files_of_nine_rows_and_one_train_every_row_once(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    table = table_of(range(10)).append_column("user", [[0] * 10])
    pq.write_table(table.slice(0, 9), tmp_path / "parts" / "a.parquet")
    pq.write_table(table.slice(9), tmp_path / "parts" / "b.parquet")
    job = job_on(tmp_path / "parts", rows=11)
    # A second table gives every item a gradient, also where the bottom MLP's output is zero.
    job["features"].append({"columns": ["user"], "embedding": {"rows": 2, "dim": 4}})
    # Adagrad's first update moves a weight by the learning rate; a second would move it again.
    tables = []
    for rate in (1e-30, 0.25):
        job["optimizer"] = {"sparse": {"adagrad": {"lr": rate, "eps": 1e-30}}}
        result = train(job, 2, tmp_path / f"out-{rate}")
        assert (int(result["step"]), int(result["samples"])) == (3, 10)
        weights = load_file(tmp_path / f"out-{rate}" / "export" / "model.safetensors")
        tables += [tensor for name, tensor in weights.items() if "item" in name]
    before, after = tables
    np.testing.assert_allclose(np.abs(after - before).max(axis=1), [0.25] * 10 + [0], atol=1e-6)


def test_layouts_and_formats_train_the_same_model(pool, tmp_path):
    table = table_of([row * 7 % 10 for row in range(30)])
    pq.write_table(table, tmp_path / "whole.parquet")
    parts = tmp_path / "parts"
    parts.mkdir()
    required = pa.schema([field.with_nullable(False) for field in table.schema])
    pq.write_table(table.slice(0, 5).cast(required), parts / "0-required.parquet")
    pq.write_table(table.slice(5, 5), parts / "1-optional.parquet", compression="zstd")
    narrow = pa.schema({"item": pa.uint8(), "price": pa.float64(), "label": pa.bool_()})
    pq.write_table(table.slice(10, 5).select(narrow.names).cast(narrow), parts / "2-narrow.parquet")
    pq.write_table(table.slice(0, 0), parts / "3-empty.parquet")
    pyarrow.csv.write_csv(table.slice(15, 5), parts / "4.csv")
    pyarrow.csv.write_csv(
        table.slice(20), parts / "5.tsv", pyarrow.csv.WriteOptions(delimiter="\t")
    )

    expected = weights_of(pool, job_on(tmp_path / "whole.parquet"), tmp_path / "whole")
    assert_same(weights_of(pool, job_on(parts), tmp_path / "mixed"), expected)


def test_lists_and_separated_text_hash_to_the_same_model(pool, tmp_path):
    bags = [[7, None, 8], None, [], [9], [7, 7]] * 4
    texts = [" ".join(f"{item}.0" for item in bag or [] if item) for bag in bags]
    pq.write_table(table_of(bags, pa.large_list(pa.int32())), tmp_path / "lists.parquet")
    pq.write_table(
        table_of(texts, pa.dictionary(pa.int8(), pa.string())), tmp_path / "text.parquet"
    )
    models = []
    for name in ("lists", "text"):
        job = job_on(tmp_path / f"{name}.parquet", rows=1000)
        job["features"][1] |= {"transforms": ["hash"], "separator": " "}
        models.append(weights_of(pool, job, tmp_path / name))
    assert_same(*models)


@pytest.mark.parametrize("bad_id", [10, -1, 2**63 - 1])
def test_an_id_out_of_range_fails_the_job_with_its_place(pool, tmp_path, bad_id):
    path = tmp_path / "ids.parquet"
    pq.write_table(table_of([0, 1, 2, 3, 4, 5, bad_id, 7]), path)
    job = pool.submit(job_on(path), 2, tmp_path / "out", check=False)
    assert job["state"] == "FAILED"
    assert f'{path}, row 7, column "item": the id "{bad_id}"' in job["error"]
    assert "out_of_range" in job["error"]


@pytest.mark.parametrize(
    ("policy", "counter", "meant"),
    [("drop", "dropped_ids", [None, None, None]), ("wrap", "wrapped_ids", [0, 9, 7])],
)
def test_a_policy_for_ids_out_of_range_applies_and_counts(pool, tmp_path, policy, counter, meant):
    pq.write_table(table_of([1, 2, 10, -1, 2**63 - 1]), tmp_path / "raw.parquet")
    pq.write_table(table_of([1, 2, *meant]), tmp_path / "meant.parquet")
    job = pool.submit(job_on(tmp_path / "raw.parquet", out_of_range=policy), 2, tmp_path / "raw")
    assert int(job["counters"][counter]) == 3
    expected = weights_of(pool, job_on(tmp_path / "meant.parquet"), tmp_path / "meant")
    assert_same(load_file(tmp_path / "raw" / "export" / "model.safetensors"), expected)


def test_max_bad_rows_is_a_limit_for_each_pass(pool, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("label,price,item\n1,2,3\n\n1,cheap,3\n0,1,2\n0,1\n1,1,1\n")
    job = job_on(path, batch_size=2)
    job["data"] |= {"max_bad_rows": 2, "shuffle": False}
    job["train"]["epochs"] = 2
    assert int(pool.submit(job, 2, tmp_path / "allowed")["counters"]["bad_rows"]) == 4
    job["data"]["max_bad_rows"] = 1
    error = pool.submit(job, 2, tmp_path / "refused", check=False)["error"]
    assert f"{path}, line 6: the row has 2 cells" in error


def test_a_column_that_one_file_lacks_is_named(pool, tmp_path):
    pq.write_table(table_of([1]), tmp_path / "a.parquet")
    pq.write_table(table_of([2]).rename_columns({"item": "item_id"}), tmp_path / "b.parquet")
    error = pool.submit(job_on(tmp_path / "*.parquet"), 2, tmp_path / "out", check=False)["error"]
    assert 'b.parquet: there is no column "item"; the nearest name is "item_id"' in error


def test_one_enormous_bag_trains(pool, tmp_path):
    path = tmp_path / "bags.parquet"
    pq.write_table(table_of([[1], np.arange(2_000_000) % 10, [], [2]]), path)
    assert int(pool.submit(job_on(path, pooling="mean"), 2, tmp_path / "out")["samples"]) == 4


def test_a_file_that_is_replaced_mid_job_fails_it(pool, tmp_path):
    # Too large to be kept in memory, so every epoch reads it again.
    path = tmp_path / "large.parquet"
    offsets = np.arange(0, 20_000_001, 1000, dtype=np.int32)
    pq.write_table(table_of(pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8))), path)
    job = job_on(path, batch_size=1000, pooling="mean")
    job["train"]["epochs"] = 100_000
    job_id = pool.submit(job, 2, tmp_path / "out", wait=False)["id"]
    pool.wait_for_step(job_id)
    pq.write_table(table_of([1]), tmp_path / "other.parquet")
    shutil.move(tmp_path / "other.parquet", path)
    assert f"{path}: the file has changed" in pool.wait_for_end(job_id)["error"]


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_synthetic_data_is_learnable_with_its_own_job_file(pool, tmp_path, file_format):
    sizes = ["--samples=20000", "--eval-samples=4000", "--batch-size=200", "--table-rows=200,50,10"]
    tessera("synth", "--out", tmp_path, f"--format={file_format}", *sizes)
    assert pool.submit(tmp_path / "job.yaml", 2, tmp_path / "out")["eval"]["auc"] > 0.8
