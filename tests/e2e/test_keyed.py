"""Tables keyed by raw id, from the first batch to scores."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import (
    KEEP_ALL,
    assert_same_training,
    checkpoints,
    refusal,
    train_to,
)
from tests.e2e.cluster import tessera
from tests.e2e.export_checks import edited_copy, files_of, predict, read_csv
from tests.e2e.two_hosts import on
from tests.reference import cases, model_cases, tensor_file
from tests.reference.job import Feature, Table
from tests.reference.keyed import (
    EVERY_SHARDING,
    IDS,
    Keying,
    keyed_trial_of,
    run_keyed_trial,
    seeded_row,
    token_of,
    tokens_key,
    tokens_of,
    write_keyed_inputs,
)
from tests.reference.parity import changed, write_inputs
from tests.reference.preprocessing import xxh3
from tests.reference.trainer import Trainer

SHARED = Table("shared", IDS, "row_wise")
SMALL = cases.job_of(
    Feature("plain", SHARED),
    Feature("weighted", SHARED, weighted=True),
    Feature("placed", Table("placed", IDS, "table_wise"), positions=3),
    sparse="rowwise_adagrad",
)
EVICTING = Keying(capacity=60, admit_after=2)


def evictions(output):
    return int(output.job["counters"].get("evicted_ids", 0))


def with_embeddings(spec, **fields):
    """A field that is None is removed."""
    spec = copy.deepcopy(spec)
    for feature in spec["features"]:
        if "embedding" in feature:
            merged = feature["embedding"] | fields
            feature["embedding"] = {name: each for name, each in merged.items() if each is not None}
    return spec


@pytest.fixture(scope="module")
def trained(pool, tmp_path_factory):
    trial = run_keyed_trial(SMALL, EVICTING, tmp_path_factory.mktemp("keyed"), on(pool, 3))
    assert trial.problems() == []
    assert evictions(trial.output) > 100
    return trial


def test_the_references_tokens_are_the_librarys():
    assert all(token_of(each) == xxh3(str(each).encode()) for each in range(1000))


@pytest.mark.parametrize(
    ("job", "keying", "workers"),
    [
        (EVERY_SHARDING, Keying(60), 3),
        (cases.replicated(EVERY_SHARDING, 3), EVICTING, 4),
        (cases.semi_sync(SMALL, start_batch=4), Keying(70), 2),
        (cases.scheduled(SMALL, pipeline="base"), Keying(20), 1),
    ],
    ids=["three workers", "replicas", "semi-sync", "smaller than a batch"],
)
def test_eviction_matches_the_reference(pool, tmp_path, job, keying, workers):
    trial = run_keyed_trial(job, keying, tmp_path, on(pool, workers))
    assert trial.problems() == []
    assert evictions(trial.output) > 100


def test_a_full_table_that_does_not_evict_keeps_its_first_ids(pool, tmp_path):
    trial = run_keyed_trial(SMALL, Keying(100, evict=False), tmp_path, on(pool, 2))
    assert trial.problems() == []
    assert evictions(trial.output) == 0
    assert int(trial.output.job["counters"]["unknown_ids"]) > 100


def test_a_table_that_has_admitted_nothing_resumes_and_scores(pool, tmp_path):
    spec = with_embeddings(write_inputs(SMALL, tmp_path).spec, keyed={"admit_after": 1000})
    del spec["init"]
    train_to(pool, spec, 1, 2, tmp_path)
    output = train_to(pool, spec, 2, 1, tmp_path)
    assert output.resumed_step == 1
    assert list(output.job["counters"]) == ["unknown_ids"]
    assert len(Checkpoint(output.folder).tokens(SHARED.key)) == 0
    scores = predict(output.folder, spec["data"]["train"][0], to=tmp_path / "scores.csv")
    assert len(scores) == SMALL.samples


def test_a_table_with_room_trains_as_an_ordinary_one(run, tmp_path):
    """Each id starts from the same vector in both, and only its row differs."""
    job = replace(SMALL, sparse=cases.SPARSE_OPTIMIZERS["adam"])
    inputs = write_inputs(job, tmp_path)
    plain = run(inputs.spec, 1)

    keyed = {tokens_key(table): tokens_of(range(IDS)).flip(0) for table in job.tables}
    keyed |= inputs.initial | {each.key: inputs.initial[each.key].flip(0) for each in job.tables}
    tensor_file.save(tmp_path / "keyed.safetensors", keyed)
    init = {"weights": str(tmp_path / "keyed.safetensors")}
    output = run(with_embeddings(inputs.spec, keyed=True), 1, init=init)
    assert output.job["counters"] == {}
    torch.testing.assert_close(output.losses, plain.losses)
    for table in job.tables:
        torch.testing.assert_close(output.weights[table.key].flip(0), plain.weights[table.key])


@pytest.mark.parametrize(
    ("job", "workers"),
    [(SMALL, 3), (cases.semi_sync(cases.replicated(SMALL, 3)), 4)],
    ids=["sparse_dist", "semi-sync replicas"],
)
def test_watching_and_resuming_change_no_bit(pool, tmp_path, job, workers):
    """Small batches leave most rows alone, so that the checkpoints are increments."""
    job = replace(job, batch_size=4, dim=64, bottom=(), top=(2, 1), samples=120)
    spec = write_keyed_inputs(job, EVICTING, tmp_path).spec
    spec = with_embeddings(spec, keyed={"admit_after": 2, "max_waiting": 90})
    held_out = write_inputs(replace(job, samples=20), tmp_path / "eval", seed=1).spec["data"]
    spec = changed(spec, data={"eval": held_out["train"]})
    unbroken = train_to(pool, spec, 34, workers, tmp_path / "unbroken")

    periodic = {"every_steps": 2, "max_increments": 100}
    train_to(pool, spec, 20, workers, tmp_path / "broken")
    watched = changed(spec, checkpoint=periodic, train={"eval_every_steps": 25})
    first = train_to(pool, watched, 28, workers, tmp_path / "broken")
    assert len(Checkpoint(first.folder).chain) > 2
    assert evictions(first) > 0
    resumed = train_to(pool, spec, 34, workers, tmp_path / "broken")
    assert resumed.resumed_step == 28
    assert evictions(resumed) > evictions(first)
    assert_same_training(resumed, unbroken)


def test_other_workers_resume_with_the_same_ids(pool, tmp_path, trained):
    spec = trained.inputs.spec
    train_to(pool, spec, 9, 2, tmp_path)
    resumed = train_to(pool, with_embeddings(spec, sharding="table_wise"), SMALL.steps, 4, tmp_path)
    assert resumed.resumed_step == 9
    assert keyed_trial_of(SMALL, EVICTING, trained.inputs, resumed).problems() == []


def test_a_checkpoint_and_an_evaluation_see_the_ids_of_their_step(pool, tmp_path, trained):
    spec = changed(trained.inputs.spec, data={"eval": trained.inputs.spec["data"]["train"]})
    short = train_to(pool, spec, 12, 2, tmp_path / "short")
    stopping = {"patience": 0, "min_gain": 100}
    watched = {"eval_every_steps": 12, "early_stopping": stopping}
    periodic = {"every_steps": 12, "keep": KEEP_ALL}
    long = train_to(pool, spec, 20, 2, tmp_path / "long", train=watched, checkpoint=periodic)
    assert long.job["best"]["eval"] == short.job["eval"]
    assert long.export.read_bytes() == short.export.read_bytes()
    for table in SMALL.tables:
        saved = checkpoints(long.folder)[12].tokens(table.key)
        assert torch.equal(saved, short.weights[tokens_key(table)])


def test_predict_leaves_unknown_ids_out(trained, tmp_path):
    samples, data = trained.inputs.samples, trained.inputs.spec["data"]["train"][0]
    known = trained.exact.translate(samples)
    expected = trained.exact.logits(known).detach().sigmoid()
    scores = predict(trained.output.folder, data, to=tmp_path / "scores.csv")
    torch.testing.assert_close(scores, expected, rtol=0, atol=1e-5)

    flags = ["--to", tmp_path / "again.csv", "--json"]
    report = json.loads(tessera("predict", trained.output.folder, data, *flags).stdout)
    left_out = sum(len(samples.bags[name].ids) - len(bags.ids) for name, bags in known.bags.items())
    assert int(report["unknown_ids"]) == left_out > 0


def test_an_unknown_id_keeps_its_place_in_a_sequence(run, tmp_path):
    job = replace(model_cases.sequence_model(), samples=96, steps=6, sample_weights=False)
    inputs = write_inputs(job, tmp_path)
    spec, samples = inputs.spec, inputs.samples
    del spec["init"]
    spec = changed(with_embeddings(spec, rows=9, keyed=True), data={"eval": spec["data"]["train"]})
    alone, output = run(spec, 1), run(spec, 3)
    assert int(output.job["counters"]["unknown_ids"]) > 100
    assert output.job["counters"] == alone.job["counters"]
    torch.testing.assert_close(output.losses, alone.losses, rtol=1e-5, atol=0)

    # An ordinary table scores the same, if unknown ids are sent to one more row, of zeros.
    weights, bags = dict(output.weights), dict(samples.bags)
    for table in job.tables:
        tokens = weights.pop(tokens_key(table)).tolist()
        weights[table.key] = torch.cat([weights[table.key], 0 * weights[table.key][:1]])
        rows = [tokens.index(x) if x in tokens else 9 for x in tokens_of(range(IDS)).tolist()]
        for name in (each.name for each in job.features if each.table == table):
            bags[name] = replace(bags[name], ids=torch.tensor(rows)[bags[name].ids])
    expected = Trainer(job, weights, torch.float64).scores(replace(samples, bags=bags))["score"]
    scores = predict(output.folder, spec["data"]["train"][0], to=tmp_path / "scores.csv")
    torch.testing.assert_close(scores, expected, rtol=0, atol=1e-5)
    log_loss = functional.binary_cross_entropy(scores, samples.labels.double().flatten())
    assert output.job["eval"]["log_loss"] == pytest.approx(log_loss.item(), abs=1e-5)


def test_vectors_are_listed_with_their_tokens(trained, tmp_path):
    tessera("predict", trained.output.folder, "--table=shared", "--to", tmp_path / "vectors.csv")
    rows = read_csv(tmp_path / "vectors.csv")
    ids = trained.exact.maps[trained.job.tables[0]].ids
    assert [int(row["key"]) for row in rows] == [token_of(each) for each in ids]
    vectors = torch.tensor([[float(row[f"dim_{i}"]) for i in range(SMALL.dim)] for row in rows])
    assert torch.equal(vectors, trained.output.weights[SHARED.key])


def test_a_streamed_export_and_inspect_have_the_ids(pool, trained, tmp_path):
    folder = trained.output.folder
    pool.tessera("export", trained.output.job["id"], "--to", tmp_path / "streamed")
    assert files_of(tmp_path / "streamed") == files_of(folder / "export")
    for path in (folder, folder / "export"):
        tables = json.loads(tessera("inspect", path, "--json").stdout)["keyed_tables"]
        found = {each["name"]: (int(each["ids"]), int(each["capacity"])) for each in tables}
        assert found == {"shared": (60, 60), "placed": (60, 60)}


def test_an_export_that_misstates_its_keys_is_refused(trained, tmp_path):
    def overstate(manifest):
        manifest["tables"][0]["keys"]["count"] = 61

    model = edited_copy(trained.output.folder / "export", tmp_path / "model", overstate)
    data = trained.inputs.spec["data"]["train"][0]
    result = tessera("predict", model, data, "--to", tmp_path / "scores.csv", check=False)
    assert result.returncode == 1
    assert "lacks the keys of table" in result.stderr


def test_a_warm_start_goes_on_where_the_job_ended(pool, tmp_path, trained):
    """A whole epoch has been trained, so the next one is a new job's first."""
    spec = trained.inputs.spec
    first = train_to(pool, spec, 13, 2, tmp_path / "first")
    warm = {name: each for name, each in spec.items() if name != "init"}
    second = train_to(pool, warm, 7, 2, tmp_path / "second", init={"checkpoint": str(first.folder)})
    unbroken = train_to(pool, spec, 20, 2, tmp_path / "unbroken")
    assert second.losses == unbroken.losses[13:]
    assert second.export.read_bytes() == unbroken.export.read_bytes()


def test_a_warm_start_into_another_capacity(pool, run, tmp_path, trained):
    still = {"sparse": {"sgd": {"lr": 0}}, "dense": {"sgd": {"lr": 0}}}
    init = {"checkpoint": str(trained.output.folder), "optimizer": "reset"}
    spec = trained.inputs.spec | {"init": init, "optimizer": still}
    vectors, tokens = trained.output.weights[SHARED.key], trained.tokens[tokens_key(SHARED)]

    larger = run(with_embeddings(spec, rows=400, keyed=True), 4)
    assert evictions(larger) == 0
    assert len(larger.weights[tokens_key(SHARED)]) > 200
    assert torch.equal(larger.weights[tokens_key(SHARED)][:60], tokens)
    assert torch.equal(larger.weights[SHARED.key][:60], vectors)
    fresh = seeded_row(replace(SHARED, rows=400), 60, SMALL.dim)
    assert torch.equal(larger.weights[SHARED.key][60], fresh)

    smaller = with_embeddings(spec, rows=50, keyed={"evict": False})
    assert "it held 60 ids, and has room for 50" in refusal(pool, smaller, tmp_path / "smaller")
    kept = run(smaller, 2, init={"resized_tables": "keep_rows"})
    assert torch.equal(kept.weights[tokens_key(SHARED)], tokens[:50])
    assert torch.equal(kept.weights[SHARED.key], vectors[:50])

    unkeyed = with_embeddings(spec, keyed=None, out_of_range="wrap")
    assert "it is no longer keyed" in refusal(pool, unkeyed, tmp_path / "unkeyed")


def test_weights_must_agree_on_being_keyed(pool, tmp_path, trained):
    unkeyed = with_embeddings(trained.inputs.spec, keyed=None, out_of_range="wrap")
    assert "is not keyed" in refusal(pool, unkeyed, tmp_path / "unkeyed")
    keyed = with_embeddings(write_inputs(SMALL, tmp_path).spec, keyed=True)
    assert "init.weights has no tensor" in refusal(pool, keyed, tmp_path / "keyed")
