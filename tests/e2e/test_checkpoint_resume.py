"""A job that stops and resumes is bitwise equal to one that never stopped."""

import shutil
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import (
    KEEP_ALL,
    assert_same_tensors,
    assert_same_training,
    checkpoints,
    refusal,
    train_to,
)
from tests.e2e.cluster import train
from tests.reference import cases, shop
from tests.reference.cases import every_sharding, replicated, semi_sync, with_sharded_dense
from tests.reference.job import Feature, Table
from tests.reference.parity import Output, changed, write_inputs

ADAM = cases.shared_and_weighted(every_sharding("adam", "adam"))
# So few of its rows change in a step that checkpoints are incremental, and syncs go row by row.
WIDE = cases.with_large_tables(ADAM)
STASHING = semi_sync(ADAM, start_batch=4, stash_gradients=True)
EVERYTHING = with_sharded_dense(semi_sync(replicated(WIDE, 4, "interleaved"), 2, True))

# The job, its workers, and the steps after which it ends. An epoch has 13 steps.
STOPS = {
    "around the end of an epoch": (ADAM, 3, [7, 13, 14, 27]),
    "base pipeline": (cases.scheduled(every_sharding(), pipeline="base"), 2, [1, 6]),
    "row-wise state under column cuts": (every_sharding("rowwise_adagrad", "adagrad"), 4, [5, 9]),
    "fp16 tables": (cases.with_half_tables(ADAM, "fp16"), 2, [5, 9]),
    "bf16 tables and layers": (cases.in_bf16(cases.with_half_tables(ADAM, "bf16")), 3, [5, 9]),
    # Syncs follow steps 1, 5 and 9.
    "replicas between syncs": (replicated(WIDE, 4), 4, [3, 5, 7, 11]),
    "replicas of small tables": (replicated(ADAM, 4, "interleaved"), 4, [3, 10]),
    "replicas that never sync": (replicated(WIDE, None), 2, [2, 4, 7]),
    "three replicas": (replicated(WIDE, 4, replicas=3), 3, [3, 4, 10]),
    "three replicas in bf16": (
        replicated(cases.with_half_tables(WIDE, "bf16"), 4, replicas=3),
        3,
        [3, 10],
    ),
    "semi_sync": (semi_sync(WIDE), 1, [1, 13, 15]),
    "semi_sync around its start": (STASHING, 3, [4, 5, 6, 9]),
    "trained id weights": (cases.with_trained_weights(every_sharding("adam")), 3, [5, 9]),
    "trained id weights under semi_sync": (
        semi_sync(cases.with_trained_weights(every_sharding()), stash_gradients=True),
        2,
        [5, 9],
    ),
    "sharded dense": (with_sharded_dense(cases.as_dcn_v2(ADAM)), 3, [5, 9]),
    "all at once": (EVERYTHING, 4, [3, 5, 7, 15]),
}


def shuffled(job, folder, write=write_inputs):
    spec = write(job, folder).spec
    return changed(spec, seed=3, data={"shuffle": True, "eval": spec["data"]["train"]})


def assert_resumes_exactly(pool, spec, workers, stops, folder, **sections):
    for earlier, steps in pairwise([0, *stops]):
        resumed = train_to(pool, spec, steps, workers, folder / "resumed", **sections)
        assert resumed.resumed_step == earlier
    assert_same_training(resumed, train_to(pool, spec, stops[-1], workers, folder / "unbroken"))
    return resumed


def test_ten_adam_steps_against_five_and_five_with_tessera_train(tmp_path):
    spec = write_inputs(replace(ADAM, steps=10), tmp_path).spec
    train(spec, 1, tmp_path / "unbroken")
    train(spec, 1, tmp_path / "resumed", overrides=["train.max_steps=5"])
    (tmp_path / "initial.safetensors").unlink()
    train(spec, 1, tmp_path / "resumed")
    resumed = Output(tmp_path / "resumed")
    assert resumed.resumed_step == 5
    assert_same_training(resumed, Output(tmp_path / "unbroken"))


@pytest.mark.parametrize("name", STOPS)
def test_stopping_and_resuming(pool, tmp_path, name):
    job, workers, stops = STOPS[name]
    assert_resumes_exactly(pool, shuffled(job, tmp_path), workers, stops, tmp_path)


def test_resuming_with_every_preprocessing_module(pool, tmp_path):
    spec = shuffled(semi_sync(shop.JOB), tmp_path, shop.write_inputs)
    assert_resumes_exactly(pool, spec, 2, [5, 9], tmp_path)


@pytest.mark.parametrize(
    "job",
    [WIDE, replicated(WIDE, None), cases.with_half_tables(WIDE, "fp16")],
    ids=["plain", "replicas that never sync", "fp16 tables"],
)
def test_resuming_from_the_end_of_a_chain(pool, tmp_path, job):
    spec = shuffled(job, tmp_path)
    stopped = train_to(pool, spec, 5, 4, tmp_path / "resumed", checkpoint={"every_steps": 1})
    assert [each.step for each in Checkpoint(stopped.folder).chain] == [1, 2, 3, 4, 5]
    resumed = train_to(pool, spec, 9, 4, tmp_path / "resumed")
    assert resumed.resumed_step == 5
    assert_same_training(resumed, train_to(pool, spec, 9, 4, tmp_path / "unbroken"))


def test_a_finished_job_run_again_trains_no_step(pool, tmp_path):
    assert_resumes_exactly(pool, shuffled(EVERYTHING, tmp_path), 4, [6, 6], tmp_path)


@pytest.mark.parametrize("snapshot_bytes", [0, 1 << 30], ids=["streamed", "snapshot"])
def test_periodic_checkpoints_change_nothing_and_each_resumes(pool, tmp_path, snapshot_bytes):
    """They are taken with later batches in flight, unlike the one at a job's end."""
    spec = shuffled(EVERYTHING, tmp_path)
    periodic = {"every_steps": 2, "keep": KEEP_ALL, "snapshot_bytes": snapshot_bytes}
    watched = train_to(pool, spec, 11, 4, tmp_path / "watched", checkpoint=periodic)
    unbroken = train_to(pool, spec, 11, 4, tmp_path / "unbroken")
    assert_same_training(watched, unbroken)

    saved = checkpoints(watched.folder)
    assert list(saved) == [2, 4, 6, 8, 10, 11]
    assert [each.step for each in saved[8].chain] == [2, 4, 6, 8]
    for last_kept in (8, 2):
        for step, checkpoint in saved.items():
            if step > last_kept:
                shutil.rmtree(checkpoint.path, ignore_errors=True)
        resumed = train_to(pool, spec, 11, 4, tmp_path / "watched")
        assert resumed.resumed_step == last_kept
        assert_same_training(resumed, unbroken)


def test_a_job_without_checkpoints_trains_the_same_and_leaves_none(pool, tmp_path):
    spec = shuffled(EVERYTHING, tmp_path)
    plain = train_to(pool, spec, 7, 4, tmp_path / "plain", checkpoint={"enabled": False})
    saving = train_to(pool, spec, 7, 4, tmp_path / "saving")
    assert plain.export.read_bytes() == saving.export.read_bytes()
    assert (list(checkpoints(plain.folder)), list(checkpoints(saving.folder))) == ([], [7])


@pytest.mark.parametrize(
    ("job", "workers", "is_streamed"),
    [(ADAM, 2, True), (EVERYTHING, 4, False)],
    ids=["plain and streamed", "all at once"],
)
def test_a_request_and_then_a_cancel(pool, tmp_path, job, workers, is_streamed):
    spec, out = shuffled(job, tmp_path), tmp_path / "resumed" / "out"
    pool.wait_for_workers(4)
    room = {"snapshot_bytes": 0} if is_streamed else {}
    endless = changed(spec, train={"max_steps": 10**9}, checkpoint=room)
    job_id = pool.submit(endless, workers, out, wait=False)["id"]
    pool.wait_for_step(job_id)
    pool.tessera("checkpoint", job_id)
    (requested,) = checkpoints(out)
    assert pool.status(job_id)["checkpoints"]["latest"]["streamed"] == is_streamed
    pool.wait_for_step(job_id, requested + 1)
    pool.tessera("cancel", job_id)
    cancelled = pool.wait_for_end(job_id)
    assert cancelled["state"] == "CANCELLED"

    stop = int(cancelled["step"])
    assert list(checkpoints(out)) == [requested, stop]
    resumed = train_to(pool, spec, stop + 5, workers, out.parent)
    assert resumed.resumed_step == stop
    assert_same_training(resumed, train_to(pool, spec, stop + 5, workers, tmp_path / "unbroken"))


def test_every_tensor_of_a_slow_save_is_from_one_step(pool, tmp_path):
    """Writing 30 MB takes many of these steps, and each changes rows all over the table."""
    job = cases.job_of(Feature("ids", Table("ids", 200_000, "row_wise")), sparse="adam")
    spec = write_inputs(job, tmp_path).spec
    periodic = {"every_steps": 20, "keep": KEEP_ALL, "snapshot_bytes": 1 << 30}
    running = train_to(pool, spec, 39, 2, tmp_path / "running", checkpoint=periodic)
    stopped = train_to(pool, spec, 20, 2, tmp_path / "stopped")
    during = checkpoints(running.folder)[20]
    assert_same_tensors(during, Checkpoint(stopped.folder))
    key = job.tables[0].key
    assert not torch.equal(during.tensor(key), running.weights[key])


def another_table_size(spec):
    for feature in spec["features"][1:]:
        if feature["embedding"]["table"] == "row_wise":
            feature["embedding"]["rows"] = 77


def another_top(spec):
    spec["model"]["dlrm"]["top"] = [24, 8, 1]


def another_optimizer(spec):
    spec["optimizer"]["sparse"] = {"adagrad": {}}


def another_batch_size(spec):
    spec["train"]["batch_size"] = 32


def another_seed(spec):
    spec["seed"] = 41


def one_feature_fewer(spec):
    del spec["features"][-1]


@pytest.fixture(scope="module")
def stopped(pool, tmp_path_factory):
    """A spec, and its folder after five steps."""
    folder = tmp_path_factory.mktemp("stopped")
    spec = shuffled(ADAM, folder)
    return spec, train_to(pool, spec, 5, 2, folder).folder


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (another_table_size, ["row_wise", "rows", "29", "77"]),
        (another_top, ["model.dlrm.top", "16", "24"]),
        (another_optimizer, ["optimizer.sparse", "adam", "adagrad"]),
        (another_batch_size, ["train.batch_size", "24", "32"]),
        (another_seed, ["seed", "3", "41"]),
        (one_feature_fewer, ["data_parallel_more"]),
    ],
)
def test_resuming_another_job_says_what_differs(pool, stopped, tmp_path, change, words):
    spec, out = changed(stopped[0]), shutil.copytree(stopped[1], tmp_path / "out")
    change(spec)
    message = refusal(pool, spec, out).replace(str(tmp_path), "")
    for word in [*words, "init.checkpoint"]:
        assert word in message
    assert_same_tensors(Checkpoint(out), Checkpoint(stopped[1]))
    for name in ("steps.csv", "export/model.safetensors"):
        assert (out / name).read_bytes() == (stopped[1] / name).read_bytes()


@pytest.mark.parametrize("edit", ["one label", "one more row"])
def test_resuming_on_other_data_names_the_file(pool, stopped, tmp_path, edit):
    spec, out = stopped[0], shutil.copytree(stopped[1], tmp_path / "out")
    header, first, *rest = (stopped[1].parent / "train.tsv").read_text().splitlines(keepends=True)
    flipped = str(1 - int(first[0])) + first[1:]
    other = tmp_path / "other.tsv"
    other.write_text("".join([header, flipped if edit == "one label" else 2 * first, *rest]))
    message = refusal(pool, changed(spec, data={"train": [str(other)]}), out)
    assert "other.tsv" in message
    assert "init.checkpoint" in message
    assert list(checkpoints(out)) == [5]


def test_the_data_and_the_folder_may_move_and_the_initial_weights_may_go(pool, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    spec = shuffled(ADAM, here)
    unbroken = train_to(pool, spec, 9, 2, tmp_path / "unbroken")
    train_to(pool, spec, 5, 2, here)
    here.rename(there)
    (there / "initial.safetensors").unlink()
    data = [str((there / "train.tsv").rename(there / "renamed.tsv"))]
    resumed = train_to(pool, spec, 9, 2, there, data={"train": data, "eval": data})
    assert resumed.resumed_step == 5
    assert_same_training(resumed, unbroken)
