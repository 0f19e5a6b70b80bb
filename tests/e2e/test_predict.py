"""`tessera predict` gives the trainer's scores for raw rows, from an export alone."""

import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics

from tests.e2e.cluster import Cluster, start, tessera
from tests.e2e.export_checks import edited_copy, flip_a_bit, peak_bytes, predict, read_csv
from tests.reference import shop
from tests.reference.cases import (
    as_dcn_v2,
    every_sharding,
    in_bf16,
    shared_and_weighted,
    with_half_tables,
    with_trained_weights,
)
from tests.reference.parity import write_inputs
from tests.reference.trainer import Trainer

ITEMS = "sparse_arch.embedding_bag_collection.embedding_bags.item.weight"
ROWS = "price,item\n0.5,1\n-1,9\n2,4\n"


@pytest.fixture(scope="module")
def workers():
    with Cluster() as cluster:
        cluster.add_launcher(2)
        yield cluster


@pytest.fixture(scope="module")
def model(workers, tmp_path_factory):
    """It scores `price` and `item`, and was trained on a file without a header."""
    folder = tmp_path_factory.mktemp("model")
    lines = (f"{row % 2},{row % 3 + 1},{np.cos(row)},x,{row % 10}\n" for row in range(40))
    (folder / "train.csv").write_text("".join(lines))
    data = {"columns": ["label", "weight", "price", "unused", "item"], "weight": "weight"}
    job = {
        "data": {"train": [folder / "train.csv"], "label": "label", **data},
        "features": [
            {"columns": ["price"]},
            {"columns": ["item"], "embedding": {"rows": 10, "dim": 3}},
        ],
        "model": {"dlrm": {"bottom": [32, 3], "top": [32, 1]}},
        "train": {"batch_size": 8},
    }
    workers.submit(job, 2, folder / "out")
    return folder / "out" / "export"


@pytest.fixture(scope="module")
def expected(model):
    """The scores of ROWS."""
    (model.parent / "rows.csv").write_text(ROWS)
    scores = predict(model, model.parent / "rows.csv", to=model.parent / "scores.csv").tolist()
    assert len(set(scores)) == 3
    return pytest.approx(scores, abs=1e-6)


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def refusal(folder, *args, code=1):
    """Returns the message, having seen to it that nothing in `folder` changed."""
    to = written(folder / "former.csv", "former")
    before = set(folder.iterdir())
    result = tessera("predict", *args, "--to", to, check=False)
    assert result.returncode == code, result.stderr
    assert (set(folder.iterdir()), to.read_text()) == (before, "former")
    return result.stderr


@pytest.mark.parametrize(
    ("job", "write"),
    [
        (shop.JOB, shop.write_inputs),
        (as_dcn_v2(with_trained_weights(shared_and_weighted(every_sharding()))), write_inputs),
        (with_half_tables(every_sharding(pooling="mean"), "fp16"), write_inputs),
        (in_bf16(with_half_tables(every_sharding(), "bf16")), write_inputs),
    ],
    ids=["every transform", "dcn with trained weights", "fp16 means", "bf16"],
)
def test_scores_are_the_trainers_and_pytorchs(workers, tmp_path, job, write):
    inputs = write(job, tmp_path / "job")
    (data,) = inputs.spec["data"]["train"]
    inputs.spec["data"]["eval"] = [data]
    ended = workers.submit(inputs.spec, 2, tmp_path / "job" / "out")
    alone = shutil.move(tmp_path / "job" / "out" / "export", tmp_path / "alone")
    rows = shutil.move(data, tmp_path / "rows.tsv")
    shutil.rmtree(tmp_path / "job")
    scores = predict(alone, rows, "--batch-size=100", to=tmp_path / "scores.csv")

    labels = inputs.samples.labels.numpy()
    assert metrics.log_loss(labels, scores) == pytest.approx(ended["eval"]["log_loss"], rel=1e-6)
    assert scores.sum() / labels.sum() == pytest.approx(ended["eval"]["calibration"], rel=1e-6)

    weights = load_file(alone / "model.safetensors")
    exact, rounded = (
        Trainer(job, weights, dtype).logits(inputs.samples).detach().sigmoid()
        for dtype in (torch.float64, torch.float32)
    )
    assert (scores - exact).abs().max() <= 10 * (rounded - exact).abs().max()


def test_rows_need_no_label_in_any_layout(model, expected, tmp_path):
    layouts = {
        "header.tsv": "item\tnote\tprice\n1\ta\t0.5\n9\tb\t-1\n4\tc\t2\n",
        "as_trained.csv": ",,0.5,x,1\n?,0,-1,x,9\n1,1,2,x,4\n",
        "empty.csv": "price,item\n",
        "unlabeled.csv": "0.5,x,1\n-1,x,9\n2,x,4\n",
    }
    files = [written(tmp_path / name, text) for name, text in layouts.items()]
    pq.write_table(pa.table({"item": [1, 9, 4], "price": [0.5, -1, 2]}), tmp_path / "a.parquet")
    job_folder = model.parent
    scores = predict(job_folder, *files, tmp_path / "*.parquet", to=tmp_path / "new" / "out.csv")
    assert scores.view(4, 3).tolist() == [expected] * 4
    assert len(predict(model, tmp_path / "empty.csv", to=tmp_path / "none.csv")) == 0


def test_many_rows_keep_their_order_in_bounded_memory(model, expected, tmp_path):
    def peak(count):
        picks = np.random.default_rng(count).integers(0, 3, count)
        rows = pyarrow.csv.read_csv(pa.BufferReader(ROWS.encode())).take(picks)
        pq.write_table(rows.append_column("id", [np.arange(count)]), tmp_path / "in.parquet")
        flags = ["--keep=id", "--threads=1", "--device=cpu", "--to", tmp_path / "out.parquet"]
        bytes_ = peak_bytes("predict", model, tmp_path / "in.parquet", *flags)
        scored = pq.read_table(tmp_path / "out.parquet")
        assert scored.schema == pa.schema({"id": pa.int64(), "score": pa.float32()})
        assert np.array_equal(scored["id"], np.arange(count))
        assert np.allclose(scored["score"], np.array(expected.expected)[picks], rtol=0, atol=1e-6)
        return bytes_

    # Keeping no more than each row's id and score would take 12 bytes a row.
    assert peak(3_000_000) - peak(300_000) < 6 * 2_700_000


def test_kept_text_stays_text(model, tmp_path):
    names = ['a "b", c', "two\nlines", "=1+1", "-12.5", "007", "äö", None]
    rows = pa.table({"price": [0.0] * 7, "item": [1] * 7, "name": names, "id": [*range(6), None]})
    pq.write_table(rows, tmp_path / "1.parquet")
    inputs = [tmp_path / "1.parquet", written(tmp_path / "2.csv", "name,id,price,item\n@x,z,0,1\n")]

    tessera("predict", model, *inputs, "--keep=name", "--keep=id", "--to", tmp_path / "o.parquet")
    kept = pq.read_table(tmp_path / "o.parquet").to_pydict()
    assert (kept["name"], kept["id"]) == ([*names, "@x"], [*"012345", None, "z"])
    result = tessera("predict", model, *inputs, "--keep=name", "--to", tmp_path / "o.csv")
    guarded = [*names[:2], "'=1+1", *names[3:6], "", "'@x"]
    assert [row["name"] for row in read_csv(tmp_path / "o.csv")] == guarded
    assert "as formulas: 2" in result.stderr


def test_bad_rows_are_named_or_keep_their_place(model, expected, tmp_path):
    rows = written(tmp_path / "rows.csv", "price,item\n0.5,1\n1,10\n-1,9\ncheap,2\n7\n2,4\n")
    message = refusal(tmp_path, model, rows)
    assert f'{rows}, line 3, column "item": the id "10" is outside' in message
    assert "--max-bad-rows" in message
    assert "more bad rows than the 2" in refusal(tmp_path, model, rows, "--max-bad-rows=2")

    to = tmp_path / "scores.csv"
    result = tessera("predict", model, rows, "--max-bad-rows=3", "--to", to, "--json")
    assert json.loads(result.stdout).items() >= {"rows": 6, "bad_rows": 3}.items()
    cells = [row["score"] for row in read_csv(to)]
    assert [bool(cell) for cell in cells] == [True, False, True, False, False, True]
    assert [float(cell) for cell in cells if cell] == expected


def test_bad_usage_and_bad_files(model, tmp_path):
    rows = written(tmp_path / "rows.csv", ROWS)
    lacking = written(tmp_path / "lacking.csv", "prize,item\n1,1\n")
    assert 'no column "price"' in refusal(tmp_path, model, lacking)
    assert 'no column "id"' in refusal(tmp_path, model, rows, "--keep=id")
    assert "two columns" in refusal(tmp_path, model, rows, "--keep=score", code=2)
    assert "name the files" in refusal(tmp_path, model, code=2)
    assert "There are item." in refusal(tmp_path, model, "--table=items", code=2)
    assert "no export here" in refusal(tmp_path, tmp_path, rows)
    for to, cause in ((rows, "one of the inputs"), (tmp_path / "scores.txt", ".csv or .parquet")):
        result = tessera("predict", model, rows, "--to", to, check=False)
        assert (result.returncode, cause in result.stderr) == (2, True)
    assert rows.read_text() == ROWS


def test_an_interruption_leaves_no_output(model, tmp_path):
    rows = written(tmp_path / "rows.csv", ROWS + "1,1\n" * 200_000)
    to = tmp_path / "out" / "scores.csv"
    with start("predict", model, *[rows] * 50, "--batch-size=1", "--to", to) as process:
        process.wait_until(lambda: list(tmp_path.glob("out/*")), "its first rows")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
    assert list(to.parent.iterdir()) == []


def test_a_tables_vectors(model, tmp_path):
    table = load_file(model / "model.safetensors")[ITEMS].numpy()
    for name, read in (("v.csv", pyarrow.csv.read_csv), ("v.parquet", pq.read_table)):
        tessera("predict", model, "--table=item", "--to", tmp_path / name)
        vectors = read(tmp_path / name)
        assert vectors.column_names == ["row", "dim_0", "dim_1", "dim_2"]
        assert vectors["row"].to_pylist() == list(range(10))
        assert np.array_equal(np.stack(vectors.columns[1:], axis=1).astype(np.float32), table)


def test_damaged_newer_and_older_exports(model, tmp_path):
    rows = written(tmp_path / "rows.csv", ROWS)
    flipped = shutil.copytree(model, tmp_path / "flipped")
    flip_a_bit(flipped / "model.safetensors")
    assert "model.safetensors: it does not match its checksum" in refusal(tmp_path, flipped, rows)
    assert len(predict(flipped, rows, "--no-verify", to=tmp_path / "unchecked.csv")) == 3

    newer = edited_copy(model, tmp_path / "newer", lambda each: each.update(format_version=3))
    assert "has format 3" in refusal(tmp_path, newer, rows)

    def rename_a_type(manifest):
        module = next(each for each in manifest["model"]["modules"] if each["name"] == "over_arch")
        module["type"] = "Transformer"

    message = refusal(tmp_path, edited_copy(model, tmp_path / "unknown", rename_a_type), rows)
    assert "over_arch" in message
    assert "Transformer" in message

    (tmp_path / "older").mkdir()
    weights = load_file(model / "model.safetensors")
    save_file(weights, tmp_path / "older" / "model.safetensors", {"tessera_export_format": "1"})
    assert "has format 1" in refusal(tmp_path, tmp_path / "older", rows)


def test_a_vocabulary_must_be_one_of_the_exports_files(workers, tmp_path):
    inputs = shop.write_inputs(replace(shop.JOB, steps=1), tmp_path)
    workers.submit(inputs.spec, 1, tmp_path / "out")

    def point_outside(manifest):
        for module in manifest["model"]["modules"]:
            if "file" in module.get("config", {}):
                module["config"]["file"] = "../countries.txt"

    edited = edited_copy(tmp_path / "out" / "export", tmp_path / "edited", point_outside)
    assert "none of the export's files" in refusal(tmp_path, edited, tmp_path / "log.tsv")
