"""Spark's folders and colleagues' text files train and score like clean data."""

import csv
import gzip
import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from tests.e2e.cluster import DEVICE, Cluster, Json, tessera

NAMES = ["click", "price", "city", "day"]
CITIES = ["Köln", 'the "Cape"', "a,b;c|d", None, "東京"]
ROWS = [
    (row * 7 % 3 % 2, None if row % 9 == 4 else row * 62.25 - 300, CITIES[row % 5], row // 10)
    for row in range(40)
]


@pytest.fixture(scope="module")
def pool():
    with Cluster() as cluster:
        cluster.add_launcher(2)
        yield cluster


def job_on(path: Path, **data) -> Json:
    return {
        "data": {"train": [path], "label": "click", **data},
        "features": [
            {"columns": ["price"], "transforms": [{"standardize": {"std": 1000}}]},
            {"columns": ["city"], "transforms": ["hash"], "embedding": {"rows": 997, "dim": 4}},
            {"columns": ["day"], "embedding": {"rows": 4, "dim": 4}},
        ],
        "model": {"dlrm": {"bottom": [32, 4], "top": [32, 1]}},
        "train": {"batch_size": 8},
    }


def weights_in(out: Path) -> dict[str, bytes]:
    return {k: v.tobytes() for k, v in load_file(out / "export" / "model.safetensors").items()}


def text_of(rows=ROWS, names=NAMES, labels=(0, 1), number=str, missing="", **dialect) -> str:
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerow(names)
    for click, price, city, day in rows:
        writer.writerow([labels[click], missing if price is None else number(price), city, day])
    return text.getvalue()


def german(number: float) -> str:
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def written(path: Path, contents: str | bytes) -> Path:
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def scores_of(model: Path, inputs: list[Path], to: Path) -> list[float]:
    tessera("predict", model, *inputs, "--to", to, f"--device={DEVICE}")
    return pq.read_table(to)["score"].to_pylist()


SAVED = {
    "pipes.txt": text_of(delimiter="|", labels=("no", "Yes"), missing="NA"),
    "quoted.csv": "\ufeff" + text_of(quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "german.csv": "Umsätze;;;\n;;;\n" + text_of(delimiter=";", number=german) + ";;;\n",
    "unicode.txt": text_of(delimiter="\t", labels=("FALSE", "TRUE")).encode("utf-16"),
    "typed.csv": text_of(names=[" Click", "PRICE ", "City", "day"]).replace("\n", "\n\n"),
    "signed.csv.gz": gzip.compress(text_of(labels=(-1, 1)).encode()),
    "thousands.csv.zst": pa.compress(text_of(number="{:,}".format).encode(), "zstd", asbytes=True),
}


def write_spark_folder(folder: Path) -> Path:
    """One partition for each day, each with other types and another order of columns."""
    types = [
        (pa.bool_(), pa.float32(), pa.string()),
        (pa.uint8(), pa.decimal128(10, 2), pa.dictionary(pa.int8(), pa.string())),
        (pa.float64(), pa.decimal128(30, 4), pa.large_string()),
        (pa.int64(), pa.float64(), pa.large_list(pa.string())),
    ]
    for day, (click, price, city) in enumerate(types):
        clicks, prices, cities, _ = zip(*ROWS[10 * day : 10 * day + 10], strict=True)
        if pa.types.is_decimal(price):
            prices = [None if each is None else Decimal(each) for each in prices]
        if pa.types.is_large_list(city):
            cities = [each and [None, each] for each in cities]
        columns = {
            "click": pa.array(clicks).cast(click),
            "price": pa.array(prices, price),
            "city": pa.array(cities, city),
            "seen": pa.array([day * 86_400] * 10, pa.timestamp("s")),
        }
        part = folder / f"day={day}"
        part.mkdir(parents=True)
        pq.write_table(
            pa.table(dict(sorted(columns.items(), reverse=day % 2 == 1))),
            part / "part-0.snappy.parquet",
            store_decimal_as_integer=True,
            use_deprecated_int96_timestamps=day % 2 == 1,
        )
        pq.write_table(pa.table({"click": pa.array([], click)}), part / "part-1.snappy.parquet")
        written(part / ".part-0.snappy.parquet.crc", b"crc\0")
    written(folder / "_SUCCESS", "")
    return folder


def test_every_way_of_saving_trains_the_same_model_and_gets_the_same_scores(pool, tmp_path):
    clean = written(tmp_path / "clean.csv", text_of())
    inputs = [written(tmp_path / name, contents) for name, contents in SAVED.items()]
    inputs.append(write_spark_folder(tmp_path / "spark"))
    pool.submit(job_on(clean), 2, tmp_path / "out")
    for path in inputs:
        pool.submit(job_on(path), 2, tmp_path / f"out-{path.name}")
        assert weights_in(tmp_path / f"out-{path.name}") == weights_in(tmp_path / "out"), path.name

    scores = scores_of(tmp_path / "out", [clean, *inputs], tmp_path / "scores.parquet")
    assert len(set(scores[: len(ROWS)])) > len(ROWS) / 2
    np.testing.assert_allclose(scores, scores[: len(ROWS)] * (1 + len(inputs)), rtol=1e-6)


def test_what_the_job_says_about_its_text_also_holds_for_predict(pool, tmp_path):
    path = written(tmp_path / "a.csv", "stars;price;city;day\n5;1.234;NA;0\n2;2.345;Rio;1\n")
    job = job_on(path, label="stars", label_threshold=4)
    error = pool.submit(job, 2, tmp_path / "refused", check=False)["error"]
    assert f"{path}, line " in error
    assert "data.text.decimal" in error

    job["data"]["text"] = {"decimal": ",", "na_ids": "missing"}
    pool.submit(job, 2, tmp_path / "out")
    clean = written(tmp_path / "b.csv", "click,price,city,day\n1,1234,,0\n0,2345,Rio,1\n")
    pool.submit(job_on(clean), 2, tmp_path / "clean")
    assert weights_in(tmp_path / "out") == weights_in(tmp_path / "clean")
    scores = scores_of(tmp_path / "out", [path, clean], tmp_path / "scores.parquet")
    np.testing.assert_allclose(scores[:2], scores[2:], rtol=1e-6)


def test_allowed_bad_rows_are_counted_and_sampled_in_the_status(pool, tmp_path):
    path = written(tmp_path / "a.csv", text_of() + "-1,1,Rio,0\n1,1,NA,0\n1,1\n")
    job = pool.submit(job_on(path, max_bad_rows=3), 2, tmp_path / "out")
    assert int(job["counters"]["bad_rows"]) == 3
    samples = sorted(job["bad_row_samples"])
    causes = ["could mean no or unknown", "could be an id", "the row has 2 cells"]
    for line, (sample, cause) in enumerate(zip(samples, causes, strict=True), start=42):
        assert sample.startswith(f"{path}, line {line}")
        assert cause in sample


@pytest.mark.parametrize(
    "split", [{"column": "day", "values": [2, 3]}, {"column": "seen", "at_least": 2 * 86_400}]
)
def test_a_split_by_column_equals_two_files(pool, tmp_path, split):
    folder = write_spark_folder(tmp_path / "spark")
    early = written(tmp_path / "early.csv", text_of(ROWS[:20]))
    late = written(tmp_path / "late.csv", text_of(ROWS[20:]))
    expected = pool.submit(job_on(early, eval=[late]), 2, tmp_path / "files")
    job = pool.submit(job_on(folder, split=split), 2, tmp_path / "split")
    assert weights_in(tmp_path / "split") == weights_in(tmp_path / "files")
    assert job["eval"] == expected["eval"]
    assert "auc" in job["eval"]


def test_a_split_by_fraction_is_the_same_on_any_workers(pool, tmp_path):
    job = job_on(written(tmp_path / "a.csv", text_of()), split={"fraction": 0.3})
    one, two = (pool.submit(job, workers, tmp_path / f"out-{workers}") for workers in (1, 2))
    assert 20 <= int(one["samples"]) == int(two["samples"]) <= 36
    assert one["eval"]["log_loss"] == pytest.approx(two["eval"]["log_loss"], rel=1e-5)
