"""Files of every format version still work, and a reader made from the docs reads ours."""

import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tessera.checkpoint import Checkpoint, CheckpointError
from tests.e2e.checkpoint_checks import train_to
from tests.e2e.cluster import tessera
from tests.e2e.two_hosts import on
from tests.fixtures import stored_formats
from tests.fixtures.stored_formats import FOLDER, FULL_STEP, INCREMENTAL_STEP, INPUTS, JOB
from tests.reference import cases, compare, tensor_file
from tests.reference.parity import Inputs, Trial, read_scores, run_trial
from tests.reference.preprocessing import xxh3
from tests.reference.samples import read_tsv
from tests.reference.trainer import Trainer

DTYPES = (torch.float64, torch.float32)
INITIAL = tensor_file.load(INPUTS / "initial.safetensors")
SAMPLES = read_tsv(INPUTS / "train.tsv", JOB)
CHAINS = sorted(each.name for each in FOLDER.glob("checkpoints-*"))
EXPORTS = sorted(each.name for each in FOLDER.glob("export-*"))


def references(steps):
    """On the plan that made the fixtures."""
    plan = ({"tags": [range(4), range(4, 8)]}, [[0, 1], [2, 3]])
    job = replace(JOB, steps=steps)
    return [Trainer(job, INITIAL, dtype, *plan).train(SAMPLES) for dtype in DTYPES]


def assert_trained_for(steps, weights):
    exact, rounded = (each.weights for each in references(steps))
    assert weights.keys() == exact.keys()
    deviations = compare.compare_float32(weights, INITIAL, exact, rounded)
    assert [str(each) for each in deviations if not each.ok] == []


def test_the_formats_that_are_written_today_have_fixtures(pool, tmp_path):
    output = train_to(pool, stored_formats.spec_of(INPUTS), 1, 2, tmp_path)
    for fixture in stored_formats.fixtures_for(output.folder).values():
        assert fixture.is_dir(), stored_formats.__doc__


@pytest.mark.parametrize(("step", "workers"), [(FULL_STEP, 4), (INCREMENTAL_STEP, 2)])
@pytest.mark.parametrize("name", CHAINS)
def test_stored_checkpoints_resume(pool, tmp_path, name, step, workers):
    for link in Checkpoint(FOLDER / name / f"step-{step}").chain:
        shutil.copytree(link.path, tmp_path / "out" / "checkpoints" / link.path.name)
    job, spec = replace(JOB, steps=12), stored_formats.spec_of(INPUTS)
    output = train_to(pool, spec, job.steps, workers, tmp_path)
    assert output.resumed_step == step

    plan = (output.column_slices(job), output.replica_ranks)
    exact, rounded = (each.resumed(job, *plan).train(SAMPLES) for each in references(step))
    trial = Trial(job, Inputs(SAMPLES, INITIAL, spec), output, exact, rounded)
    assert trial.is_clear_of_kinks
    assert trial.problems() == []
    assert output.losses == pytest.approx(exact.losses[step:], rel=1e-5)


@pytest.mark.parametrize("name", CHAINS)
def test_stored_checkpoints_are_read_in_python(name):
    checkpoint = Checkpoint(FOLDER / name)
    assert [link.step for link in checkpoint.chain] == [FULL_STEP, INCREMENTAL_STEP]
    for link in checkpoint.chain:
        assert_trained_for(link.step, link.state_dict())
    users = JOB.tables[0]
    assert not torch.equal(checkpoint.tensor(users.key, 0), checkpoint.tensor(users.key, 1))
    assert sum(len(piece.rows) for piece in checkpoint.pieces(users.key)) < users.rows / 2
    kinds = {each.rpartition(".")[2] for each in checkpoint.names if each.startswith("pipeline.")}
    assert kinds == {"stashed_gradient", "pooled", "unsynced_rows"}


@pytest.mark.parametrize("name", [*(f"{each}/step-6" for each in CHAINS), *EXPORTS[1:]])
def test_stored_folders_are_inspected_and_verified(name):
    inspection = json.loads(tessera("inspect", FOLDER / name, "--verify", "--json").stdout)
    shapes = {each["name"]: list(map(int, each["shape"])) for each in inspection["tensors"]}
    for key, tensor in INITIAL.items():
        assert shapes[key] == list(tensor.shape)


@pytest.mark.parametrize("name", EXPORTS)
def test_stored_exports_start_a_job(pool, tmp_path, name):
    weights = FOLDER / name / "model.safetensors"
    assert_trained_for(JOB.steps, tensor_file.load(weights))
    job = cases.scheduled(JOB, replicas=1)
    output = train_to(pool, job.spec(INPUTS / "train.tsv", weights), 2, 1, tmp_path)
    exact = Trainer(replace(job, steps=2), tensor_file.load(weights), torch.float64).train(SAMPLES)
    assert output.losses == pytest.approx(exact.losses, rel=1e-5)


@pytest.mark.parametrize("name", EXPORTS[1:])
def test_stored_exports_score(tmp_path, name):
    tessera("predict", FOLDER / name, INPUTS / "train.tsv", "--to", tmp_path / "scores.csv")
    weights = tensor_file.load(FOLDER / name / "model.safetensors")
    logits = (Trainer(JOB, weights, dtype).logits(SAMPLES) for dtype in DTYPES)
    deviation = compare.compare_scores(read_scores(tmp_path / "scores.csv"), *logits)
    assert deviation.ok, deviation


def test_an_export_of_format_1_has_no_model_to_score_with(tmp_path):
    arguments = (FOLDER / "export-1", INPUTS / "train.tsv", "--to", tmp_path / "scores.csv")
    result = tessera("predict", *arguments, check=False)
    assert result.returncode != 0
    assert "init.weights" in result.stderr


@pytest.mark.parametrize(
    ("sparse", "dense"), [("rowwise_adagrad", "adagrad"), ("adagrad", "sgd"), ("adam", "adam")]
)
def test_optimizer_state_has_pytorchs_names_shapes_and_values(pool, tmp_path, sparse, dense):
    job = cases.with_sharded_dense(cases.replicated(cases.every_sharding(sparse, dense), 4))
    trial = run_trial(replace(job, steps=7), tmp_path, on(pool, 4))
    checkpoint = Checkpoint(trial.output.folder)
    torch.testing.assert_close(checkpoint.state_dict(), trial.output.weights, rtol=0, atol=0)
    tables = {table.key for table in job.tables}
    for key, expected in trial.exact.optimizer_state.items():
        found = checkpoint.optimizer_state(key)
        assert found.keys() - {"step"} == expected.keys() - {"step"}, key
        for name, state in expected.items():
            if key in tables and sparse == "rowwise_adagrad":
                state = state.mean(dim=1)
            assert found[name].shape == state.shape, (key, name)
            assert (found[name] - state).abs().max() <= 1e-4 * state.abs().max(), (key, name)


@pytest.fixture
def chain(tmp_path, monkeypatch):
    """A copy to spoil. The C library stands in for the xxhash package."""
    monkeypatch.setitem(sys.modules, "xxhash", SimpleNamespace(xxh3_64_intdigest=xxh3))
    return shutil.copytree(FOLDER / CHAINS[-1], tmp_path / "checkpoints")


def flip_a_bit(data):
    return data[:-40] + bytes([data[-40] ^ 1]) + data[-39:]


def raise_the_version(data):
    return data.replace(b'"format_version":', b'"format_version":9', 1)


def test_the_reader_verifies_whole_checkpoints(chain):
    assert_trained_for(INCREMENTAL_STEP, Checkpoint(chain.parent).state_dict())


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("step-3/part-00001.safetensors", flip_a_bit, "step-3 .*part-00001.* fails its checksum"),
        ("step-6/part-00000.safetensors", lambda data: data[:-1], "step-6 .*part-00000.* bytes"),
        ("step-6/part-00003.safetensors", None, "step-6 .*part-00003.* is missing"),
        ("step-6/manifest.json", flip_a_bit, "step-6 .*manifest.json fails its checksum"),
        ("step-6/manifest.json", lambda data: data[:99], "step-6 .*manifest.json is cut short"),
        ("step-6/manifest.json", raise_the_version, "step-6 .*newer"),
        ("step-3/manifest.json", None, "step-6 .*base .*step-3 is missing"),
    ],
)
def test_the_reader_names_what_is_wrong(chain, file, spoil, message):
    if spoil:
        (chain / file).write_bytes(spoil((chain / file).read_bytes()))
    else:
        (chain / file).unlink()
    with pytest.raises(CheckpointError, match=message):
        Checkpoint(chain).state_dict()
