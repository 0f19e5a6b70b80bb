"""A new job starts from another job's checkpoint, with other data, features or sizes."""

import shutil
from dataclasses import replace

import pytest
import torch

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import assert_same_training, refusal, train_to
from tests.e2e.parity_checks import assert_same_bits
from tests.e2e.two_hosts import on
from tests.reference import cases
from tests.reference.job import Feature, Optimizer, Table
from tests.reference.parity import SEEDS, Trial, changed, run_trial, write_inputs
from tests.reference.samples import Bags, random_samples, write_tsv
from tests.reference.trainer import Trainer

USERS, ADS = Table("users", 29, "row_wise"), Table("ads", 23, "column_wise")
USER, AD, SEEN = Feature("user", USERS), Feature("ad", ADS), Feature("seen", ADS, weighted=True)
CITY = Feature("city", Table("cities", 7, "data_parallel"))
DEVICE, FRIEND = Feature("device", Table("devices", 5)), Feature("friend", USERS)
DLRM = replace(cases.job_of(USER, AD, SEEN, CITY, sparse="adam", dense="adam"), steps=7)
MODELS = {"dlrm": DLRM, "dcn_v2": cases.as_dcn_v2(DLRM)}
FIRST_TOP_LAYER = "over_arch.model.0._mlp.0._linear.weight"
# Updates of this size round to nothing, so the export shows what the job started from.
STILL = Optimizer("adam", lr=1e-30)


@pytest.fixture(scope="module")
def yesterday(pool, tmp_path_factory):
    """A finished trial of each model."""
    return {
        name: run_trial(job, tmp_path_factory.mktemp(name), on(pool, 3))
        for name, job in MODELS.items()
    }


def standing_still(job):
    return replace(job, sparse=STILL, dense=STILL, steps=1)


def warm_spec(job, earlier, folder, **init):
    """On new data."""
    init = {"checkpoint": str(earlier.output.folder)} | init
    return write_inputs(job, folder, seed=50).spec | {"init": init}


def report_of(output):
    return output.job["origin"]["warm_start"]


def assert_trains_on_as_pytorch_does(pool, earlier, job, workers, folder):
    for seed in SEEDS:
        inputs = write_inputs(job, folder / str(seed), 50 + seed)
        spec = inputs.spec | {"init": {"checkpoint": str(earlier.output.folder)}}
        output = train_to(pool, spec, job.steps, workers, folder / str(seed))
        exact, rounded = (
            each.warm_started(job, output.column_slices(job), output.replica_ranks)
            for each in (earlier.exact, earlier.rounded)
        )
        inputs = replace(inputs, initial=earlier.output.weights)
        trial = Trial(
            job, inputs, output, exact.train(inputs.samples), rounded.train(inputs.samples)
        )
        if trial.is_clear_of_kinks:
            assert trial.problems() == []
            assert output.losses == pytest.approx(exact.losses, rel=1e-5)
            return output
    raise AssertionError("no seed stays clear of the kinks")


def test_new_data_with_the_optimizers_kept(pool, yesterday, tmp_path):
    earlier = yesterday["dlrm"]
    job = cases.with_sharded_dense(cases.resharded(replace(DLRM, steps=9, batch_size=40), 3))
    output = assert_trains_on_as_pytorch_does(pool, earlier, job, 2, tmp_path)
    assert (output.resumed_step, int(output.job["step"])) == (0, 9)
    assert Checkpoint(output.folder).optimizer_state(FIRST_TOP_LAYER)["step"] == 7 + 9

    report = report_of(output)
    assert report["checkpoint"] == str(earlier.output.folder / "checkpoints" / "step-7")
    assert (int(report["step"]), report["kept_optimizer_state"]) == (7, True)
    names = {table.key: table.name for table in job.tables}
    assert sorted(report["loaded"]) == sorted(names.get(key, key) for key in output.weights)
    assert (report["partly_loaded"], report["fresh"], report["unused"]) == ({}, {}, [])


def test_replicas_and_semi_sync_leave_only_their_average(pool, tmp_path):
    job = cases.semi_sync(cases.replicated(DLRM, 4), stash_gradients=True)
    earlier = run_trial(job, tmp_path / "earlier", on(pool, 4))
    assert_trains_on_as_pytorch_does(pool, earlier, cases.semi_sync(DLRM, 0, True), 3, tmp_path)


@pytest.mark.parametrize("job", [DLRM, cases.job_of(*DLRM.features)], ids=["same", "other"])
def test_with_the_optimizers_reset_it_is_a_start_from_the_export(pool, yesterday, tmp_path, job):
    earlier = yesterday["dlrm"]
    spec = warm_spec(job, earlier, tmp_path, optimizer="reset")
    reset = train_to(pool, spec, 6, 2, tmp_path / "reset")
    spec["init"] = {"weights": str(earlier.output.export)}
    assert_same_bits(reset, train_to(pool, spec, 6, 2, tmp_path / "from the export"))
    assert not report_of(reset)["kept_optimizer_state"]


def test_the_state_of_another_optimizer_cannot_be_kept(pool, yesterday, tmp_path):
    job = replace(DLRM, sparse=cases.SPARSE_OPTIMIZERS["adagrad"])
    message = refusal(pool, warm_spec(job, yesterday["dlrm"], tmp_path), tmp_path / "out")
    for word in ("adam", "adagrad", "init.optimizer"):
        assert word in message


def test_a_warm_started_job_resumes_without_its_source(pool, yesterday, tmp_path):
    source = shutil.copytree(Checkpoint(yesterday["dlrm"].output.folder).path, tmp_path / "step-7")
    spec = warm_spec(DLRM, yesterday["dlrm"], tmp_path, checkpoint=str(source))
    unbroken = train_to(pool, spec, 9, 2, tmp_path / "unbroken")
    train_to(pool, spec, 4, 2, tmp_path / "resumed")
    shutil.rmtree(source)
    resumed = train_to(pool, spec, 9, 2, tmp_path / "resumed")
    assert resumed.resumed_step == 4
    assert_same_training(resumed, unbroken)
    assert report_of(resumed) == report_of(unbroken)


# Today's sparse features, and which of the data's four dense columns it reads. Yesterday's read the
# first three.
CHANGES = {
    "added": ((USER, FRIEND, DEVICE, AD, SEEN, CITY), [0, 3, 1, 2]),
    "removed": ((AD, CITY), [0, 2]),
    "reordered": ((CITY, SEEN, USER, AD), [2, 0, 1]),
    "all three": ((DEVICE, CITY, AD, FRIEND, USER), [3, 1, 0]),
}


def as_yesterday_saw_them(samples, features, dense_columns):
    """What is gone today is empty or 0."""
    empty = Bags(torch.zeros(len(samples) + 1, dtype=torch.int64), torch.zeros(0).long(), None)
    bags = {
        each.name: samples.bags[each.name] if each in features else empty for each in DLRM.features
    }
    is_kept = torch.tensor([column in dense_columns for column in range(DLRM.dense_inputs)])
    return replace(samples, dense=samples.dense[:, : DLRM.dense_inputs] * is_kept, bags=bags)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("model", MODELS)
def test_other_features_start_out_with_the_same_scores(pool, yesterday, tmp_path, model, change):
    earlier, (features, dense_columns) = yesterday[model], CHANGES[change]
    logged = replace(DLRM, features=(*DLRM.features, DEVICE, FRIEND), dense_inputs=4)
    samples = random_samples(logged, seed=50)
    write_tsv(tmp_path / "today.tsv", logged, samples)
    job = replace(standing_still(earlier.job), features=features, dense_inputs=len(dense_columns))
    if model == "dcn_v2":
        job = cases.with_sharded_dense(job)
    spec = job.spec(tmp_path / "today.tsv", None)
    spec["features"][0]["columns"] = [logged.dense_columns[column] for column in dense_columns]
    output = train_to(pool, spec, 1, 2, tmp_path, init={"checkpoint": str(earlier.output.folder)})

    found = Trainer(job, output.weights, torch.float64).logits(
        replace(samples, dense=samples.dense[:, dense_columns])
    )
    expected = Trainer(earlier.job, earlier.output.weights, torch.float64).logits(
        as_yesterday_saw_them(samples, features, dense_columns)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-12)

    report = report_of(output)
    assert list(report["fresh"]) == (["devices"] if DEVICE in features else [])
    assert report["unused"] == ([] if USER in features else ["users"])
    assert {"ads", "cities", "over_arch.model.1.weight"} <= set(report["loaded"])
    assert FIRST_TOP_LAYER in report["partly_loaded"]


@pytest.mark.parametrize("model", MODELS)
def test_optimizer_state_follows_reordered_features(pool, yesterday, tmp_path, model):
    earlier = yesterday[model]
    spec = warm_spec(earlier.job, earlier, tmp_path)
    plain = train_to(pool, spec, 6, 2, tmp_path / "plain")
    spec["features"].reverse()
    spec["features"][-1]["columns"].reverse()
    reordered = train_to(pool, spec, 6, 2, tmp_path / "reordered")
    assert reordered.losses == pytest.approx(plain.losses, rel=1e-5)
    assert not torch.allclose(reordered.weights[FIRST_TOP_LAYER], plain.weights[FIRST_TOP_LAYER])


@pytest.mark.parametrize("model", MODELS)
def test_a_new_feature_is_learned(pool, yesterday, tmp_path, model):
    """Zeros on both sides of a product would keep it from ever mattering."""
    earlier = yesterday[model]
    job = replace(earlier.job, features=(*DLRM.features, DEVICE))
    start = train_to(pool, warm_spec(standing_still(job), earlier, tmp_path), 1, 2, tmp_path / "0")
    later = train_to(pool, warm_spec(job, earlier, tmp_path), 6, 2, tmp_path / "6")
    assert (later.weights[DEVICE.table.key] - start.weights[DEVICE.table.key]).abs().max() > 1e-4


def with_users(rows):
    features = (replace(USER, table=replace(USERS, rows=rows)), AD, SEEN, CITY)
    return standing_still(replace(DLRM, features=features))


def test_a_table_that_grew_by_one_row_is_named_with_the_way_on(pool, yesterday, tmp_path):
    spec = warm_spec(with_users(30), yesterday["dlrm"], tmp_path)
    message = refusal(pool, spec, tmp_path / "out")
    for word in ('"users"', " 29 ", " 30", "init.resized_tables", "keep_rows", "start_fresh"):
        assert word in message


@pytest.mark.parametrize(
    ("policy", "rows", "kept", "listed_as"),
    [
        ("keep_rows", 30, 29, "partly_loaded"),
        ("keep_rows", 11, 11, "partly_loaded"),
        ("start_fresh", 30, 0, "fresh"),
    ],
)
def test_resized_tables(pool, yesterday, tmp_path, policy, rows, kept, listed_as):
    earlier = yesterday["dlrm"]
    spec = warm_spec(with_users(rows), earlier, tmp_path, resized_tables=policy)
    warm = train_to(pool, spec, 1, 4, tmp_path / "warm")
    del spec["init"]
    seeded = train_to(pool, spec, 1, 1, tmp_path / "seeded").weights[USERS.key]
    users = torch.cat([earlier.output.weights[USERS.key][:kept], seeded[kept:]])
    for key, tensor in (earlier.output.weights | {USERS.key: users}).items():
        assert torch.equal(warm.weights[key], tensor), key
    assert list(report_of(warm)[listed_as]) == ["users"]


def test_rows_of_hashed_ids_cannot_be_kept_at_another_size(pool, tmp_path):
    def hashing(rows):
        spec = write_inputs(with_users(rows), tmp_path).spec
        spec["features"][1]["transforms"] = ["hash"]
        del spec["init"]
        return spec

    earlier = train_to(pool, hashing(29), 1, 2, tmp_path / "earlier")
    init = {"checkpoint": str(earlier.folder), "resized_tables": "keep_rows"}
    message = refusal(pool, changed(hashing(30), init=init), tmp_path / "out")
    for word in ('"users"', "hash", "start_fresh"):
        assert word in message.replace(str(tmp_path), "")


def with_vocabulary(entries, folder):
    """The table's last row is for all other ids."""
    spec = write_inputs(with_users(len(entries) + 1), folder).spec
    (folder / "users.txt").write_text("".join(f"{entry}\n" for entry in entries))
    spec["features"][1]["transforms"] = [{"vocabulary": {"file": str(folder / "users.txt")}}]
    del spec["init"]
    return spec


def test_a_vocabulary_may_grow_at_its_end_and_not_change_otherwise(pool, tmp_path):
    earlier = train_to(pool, with_vocabulary(range(10), tmp_path), 1, 3, tmp_path / "10", seed=1)
    init = {"checkpoint": str(earlier.folder)}
    grown = with_vocabulary(range(25), tmp_path)
    warm = train_to(pool, grown, 1, 4, tmp_path / "warm", init=init)
    seeded = train_to(pool, grown, 1, 1, tmp_path / "seeded").weights[USERS.key]
    old = earlier.weights[USERS.key]
    assert torch.equal(warm.weights[USERS.key], torch.cat([old[:10], seeded[10:25], old[10:]]))
    assert list(report_of(warm)["partly_loaded"]) == ["users"]

    reordered = with_vocabulary(range(10)[::-1], tmp_path)
    message = refusal(pool, changed(reordered, init=init), tmp_path / "out")
    for word in ('"users"', "its vocabulary has changed", "init.resized_tables"):
        assert word in message


def test_a_folder_without_a_checkpoint_is_named(pool, tmp_path):
    (tmp_path / "nothing here").mkdir()
    init = {"checkpoint": str(tmp_path / "nothing here")}
    message = refusal(pool, write_inputs(DLRM, tmp_path).spec | {"init": init}, tmp_path / "out")
    assert "nothing here" in message
    assert "init.checkpoint" in message
