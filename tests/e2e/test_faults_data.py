"""Errors that would only repeat, odd data, and a pool that outlives many such jobs."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from tests.e2e.cluster import job_file, tessera, wait_until
from tests.e2e.faults.rig import SLACK_SECONDS, time_of, weights_of

MIB = 1 << 20


def write_rows(path, items, price=None, label=None):
    rows = np.arange(len(items))
    price = np.cos(rows) if price is None else price
    label = rows % 2 if label is None else label
    pq.write_table(pa.table({"label": label, "price": price, "item": items}), path)
    return path


def job_on(*files, **sections):
    return {
        "data": {"train": list(files), "label": "label", "shuffle": False},
        "features": [
            {"columns": ["price"]},
            {"columns": ["item"], "embedding": {"rows": 10, "dim": 4, "pooling": "mean"}},
        ],
        "model": {"dlrm": {"bottom": [8, 4], "top": [8, 1]}},
        "train": {"batch_size": 4},
        "checkpoint": {"every_steps": 1, "keep": 1000},
    } | sections


def assert_fails_at_once(job, cause):
    assert (job["state"], job["restarts"], job["interruptions"]) == ("FAILED", 0, [])
    assert cause in job["error"]
    assert not (Path(job["out_dir"]) / "export").exists()


def test_a_file_replaced_mid_job_fails_it_and_with_the_file_back_it_resumes(rig, tmp_path):
    # Too large to be kept in memory, so every epoch reads it again.
    offsets = np.arange(0, 20_000_001, 1000, dtype=np.int32)
    bags = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8))
    path, out = write_rows(tmp_path / "large.parquet", bags), tmp_path / "out"
    job = job_on(path, train={"batch_size": 2000, "epochs": 2}, checkpoint={"every_steps": 2})
    hold = rig.hold(out, step=6)
    job_id = rig.cluster.submit(job, 2, out, wait=False)["id"]
    hold.wait()
    shutil.move(path, tmp_path / "original.parquet")
    write_rows(path, [[1]])
    hold.disarm()
    assert_fails_at_once(rig.cluster.wait_for_end(job_id), f"{path}: the file has changed")

    shutil.move(tmp_path / "original.parquet", path)
    resumed = rig.cluster.submit(job, 2, out)
    assert (resumed["samples"], resumed["origin"]["resumed_step"] >= 2) == (40_000, True)
    rig.cluster.submit(job, 2, tmp_path / "calm")
    assert weights_of(out) == weights_of(tmp_path / "calm")


def test_a_file_replaced_between_two_attempts_is_not_trained_on(rig, tmp_path):
    path, out = write_rows(tmp_path / "rows.parquet", np.arange(200) % 10), tmp_path / "out"
    hold = rig.hold(out, step=10)
    job_id = rig.cluster.submit(job_on(path), 2, out, wait=False)["id"]
    hold.wait()
    shutil.move(write_rows(tmp_path / "other.parquet", np.arange(200) % 7), path)
    kill = rig.faults.arm("kill", "dense", out, rank=0)
    hold.disarm()

    job = rig.cluster.wait_for_end(job_id)
    assert [each["worker"]["pid"] for each in job["interruptions"]] == [kill.wait().pid]
    assert (job["state"], f"{path} has changed" in job["error"]) == ("FAILED", True)


@pytest.mark.parametrize(
    ("drifted", "cause"),
    [
        ({"label": [0], "price": [1.0], "item_id": [1]}, 'b.parquet: there is no column "item"'),
        ({"label": [0], "price": ["dear"], "item": [1]}, 'b.parquet, row 1, column "price"'),
    ],
)
def test_schema_drift_fails_at_once_and_names_the_file(rig, tmp_path, drifted, cause):
    first = write_rows(tmp_path / "a.parquet", np.arange(8))
    pq.write_table(pa.table(drifted), tmp_path / "b.parquet")
    job = rig.cluster.submit(
        job_on(first, tmp_path / "b.parquet"), 2, tmp_path / "out", check=False
    )
    assert_fails_at_once(job, cause)
    assert job["samples"] <= 8


def test_a_nan_loss_fails_at_once_and_reaches_no_checkpoint(rig, tmp_path):
    price = np.cos(np.arange(80))
    price[40:44] = [3e38, -3e38, 3e38, -3e38]
    path, out = write_rows(tmp_path / "rows.parquet", np.arange(80) % 10, price), tmp_path / "out"
    sgd = {"sparse": {"sgd": {"lr": 10}}, "dense": {"sgd": {"lr": 10}}}
    job = rig.cluster.submit(job_on(path, optimizer=sgd), 2, out, check=False)

    assert_fails_at_once(job, "")
    assert re.search("NaN|infinite|not finite", job["error"])
    assert time_of(job["end_time"]) - time_of(job["start_time"]) < 2 * SLACK_SECONDS
    parts = list(out.glob("checkpoints/step-*/*.safetensors"))
    assert len(parts) >= 2 * 9
    for part in parts:
        assert all(np.isfinite(tensor).all() for tensor in load_file(part).values()), part
    tessera("inspect", out, "--verify")


def test_one_class_in_evaluation_has_no_auc_and_costs_nothing(rig, tmp_path):
    job = job_on(write_rows(tmp_path / "train.parquet", np.arange(20) % 10))
    rig.cluster.submit(job, 2, tmp_path / "unwatched")
    job["data"]["eval"] = [write_rows(tmp_path / "eval.parquet", [1, 2, 3], label=[1, 1, 1])]
    result = rig.cluster.submit(job, 2, tmp_path / "out")
    assert ("auc" in result["eval"], "log_loss" in result["eval"]) == (False, True)
    assert (result["samples"], result["restarts"]) == (20, 0)
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "unwatched")


def test_one_enormous_bag_is_trained_once_across_a_kill(rig, tmp_path):
    bags = [[row % 10] for row in range(40)]
    bags[21] = np.arange(2_000_000) % 10
    job = job_on(write_rows(tmp_path / "bags.parquet", bags))
    kill = rig.faults.arm("kill", "dense", tmp_path / "out", rank=0, visit=6)
    result = rig.cluster.submit(job, 2, tmp_path / "out")
    assert [each["worker"]["pid"] for each in result["interruptions"]] == [kill.wait().pid]
    assert result["samples"] == rig.cluster.submit(job, 2, tmp_path / "calm")["samples"] == 40
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "calm")


def holdings(pid):
    """Its open files, its threads and its resident bytes."""
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    counts = [len(os.listdir(f"/proc/{pid}/{kind}")) for kind in ("fd", "task")]
    return np.array([*counts, resident_pages * os.sysconf("SC_PAGE_SIZE")])


def test_a_hundred_jobs_in_a_row_leak_nothing(rig, tmp_path):
    good = write_rows(tmp_path / "good.parquet", np.arange(8))
    bad = write_rows(tmp_path / "bad.parquet", [0, 1, 2, 3, 4, 5, 6, 999_999])
    files = [job_file(job_on(data, checkpoint={}), tmp_path) for data in (good, good, good, bad)]
    for file in files:
        # A table of 2 MiB, so that a job that stays in memory shows.
        file.write_text(file.read_text().replace('"rows": 10,', '"rows": 131072,'))
    cluster = rig.cluster
    pids = [cluster.server.pid, *cluster.launchers[0].family()]

    def run(numbers):
        ids = [
            cluster.submit(files[number % 4], 2, tmp_path / str(number), wait=False)["id"]
            for number in numbers
        ]
        cluster.wait_for_end(ids[-1])
        cluster.wait_for_workers(2)
        jobs = {job["id"]: job for job in cluster.jobs()}
        for number, job_id in zip(numbers, ids, strict=True):
            if number % 4 == 3:
                assert_fails_at_once(jobs[job_id], "bad.parquet, row 8")
            else:
                assert (jobs[job_id]["samples"], jobs[job_id]["restarts"]) == (8, 0)
                assert weights_of(tmp_path / str(number)) == weights_of(tmp_path / "0")

    run(range(20))
    allowed = {pid: holdings(pid) + np.array([10, 10, 48 * MIB]) for pid in pids}
    run(range(20, 100))
    wait_until(lambda: all((holdings(pid) <= allowed[pid]).all() for pid in pids), "no leak", 30)
    assert set(cluster.launchers[0].family()) == set(pids[1:])
    rig.finish(rig.submit(tmp_path / "next"))
