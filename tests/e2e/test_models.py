"""Each kind of model trains as PyTorch does, and survives checkpoint, export and predict."""

import json
from dataclasses import replace

import pytest
import torch

from tests.e2e.cluster import tessera
from tests.e2e.parity_checks import assert_same_bits
from tests.e2e.two_hosts import on
from tests.reference import compare, model_cases
from tests.reference.cases import replicated, scheduled, semi_sync, with_sharded_dense
from tests.reference.model_cases import MODELS
from tests.reference.parity import read_scores, run_legs, run_spec, run_trial, write_inputs
from tests.reference.trainer import Trainer

NEW_MODELS = ["deepfm", "two_tower", "multi_task", "sequence_model"]


def assert_predicts(trial, folder):
    rows, scores = trial.inputs.spec["data"]["train"][0], folder / "scores.csv"
    tessera("predict", trial.output.export.parent, rows, "--to", scores)
    exact, rounded = (
        Trainer(trial.job, trial.output.weights, dtype).scores(trial.inputs.samples)
        for dtype in (torch.float64, torch.float32)
    )
    assert scores.read_text().partition("\n")[0].split(",") == list(exact)
    for column in exact:
        found = read_scores(scores, column)
        deviation = compare.compare_column(column, found, exact[column], rounded[column])
        assert deviation.ok, deviation


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_it_matches_pytorch_after_20_steps(matches, name, workers):
    trial = matches(MODELS[name](), workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("name", ["dcn_v2", *NEW_MODELS])
def test_it_trains_sharded_resumes_on_other_workers_and_predicts(pool, tmp_path, name):
    job = MODELS[name]()
    sharded = with_sharded_dense(replace(job, steps=13), unit_size=100)
    first, second = run_legs([(sharded, on(pool, 3)), (job, on(pool, 2))], tmp_path)
    assert first.problems() == []
    assert second.output.resumed_step == 13
    assert second.problems() == []
    assert_predicts(second, tmp_path)


@pytest.mark.parametrize("name", ["two_tower", "multi_task"])
def test_a_resume_and_evaluations_change_no_bit(pool, tmp_path, name):
    job = MODELS[name]()
    spec = write_inputs(job, tmp_path).spec
    straight = run_spec(spec, tmp_path / "straight", on(pool, 3))
    spec["data"]["eval"] = spec["data"]["train"]
    for steps in (7, job.steps):
        spec["train"] |= {"max_steps": steps, "eval_every_steps": 6}
        resumed = run_spec(spec, tmp_path / "resumed", on(pool, 3))
    assert resumed.resumed_step == 7
    assert_same_bits(straight, resumed)


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        (replicated(model_cases.two_tower(), interval=3), 4),
        (semi_sync(model_cases.two_tower()), 2),
        (semi_sync(model_cases.sequence_model(), start_batch=2), 3),
        (scheduled(model_cases.sequence_model(), pipeline="base"), 2),
    ],
    ids=["two_tower-replicas", "two_tower-semi_sync", "sequence-semi_sync", "sequence-base"],
)
def test_it_matches_under_other_schedules(matches, job, workers):
    matches(job, workers)


def test_without_dense_features_a_dlrm_learns_a_constant_vector(pool, tmp_path):
    job = replace(model_cases.dlrm(), dense_inputs=0)
    trial = run_trial(job, tmp_path, on(pool, 2))
    unused = "dense_arch.model._mlp.0._linear.weight"
    deviations = trial.deviations(trial.output.weights)
    assert [each.name for each in deviations if not each.ok] == [unused]
    assert torch.equal(trial.output.weights[unused], trial.inputs.initial[unused])
    assert_predicts(trial, tmp_path)


def test_a_warm_start_carries_a_graphs_weights_to_their_features(run, tmp_path):
    def graph(*inputs):
        joined = {"name": "joined", "inputs": inputs, "concat": {}}
        top = {"name": "top", "inputs": ["joined"], "linear": {"width": 4}}
        return {"graph": {"blocks": [joined, top], "heads": [{"input": "top"}]}}

    spec = write_inputs(model_cases.dlrm(), tmp_path).spec
    del spec["init"], spec["model"]
    before = run(spec, 1, model=graph("user", "item", "dense", "tags"))
    still = {"sgd": {"lr": 1e-30}}
    after = run(
        spec,
        2,
        model=graph("tags", "dense_0..dense_2", "item", "user"),
        init={"checkpoint": str(before.folder), "optimizer": "reset"},
        optimizer={"sparse": still, "dense": still},
    )
    user, item, dense, tags = before.weights["blocks.top.weight"].split([8, 8, 3, 8], dim=1)
    assert torch.equal(after.weights["blocks.top.weight"], torch.cat([tags, dense, item, user], 1))


def test_a_shape_error_names_the_block_and_its_line(tmp_path):
    spec = write_inputs(model_cases.multi_task(), tmp_path).spec
    lines = [f"{section}: {json.dumps(spec[section])}" for section in ("data", "features", "train")]
    lines += [
        "model:",
        "  graph:",
        "    heads: [{input: dots}]",
        "    blocks:",
        "      - {name: bottom, inputs: [dense], mlp: {widths: [8]}}",
        "      - {name: dots, inputs: [bottom, sparse], dot_interaction: {}}",
    ]
    (tmp_path / "job.yaml").write_text("\n".join(lines))
    result = tessera("plan", tmp_path / "job.yaml", "--workers", "1", check=False)
    assert result.returncode == 2
    assert (
        'job.yaml:9: model.graph.blocks[1].inputs: block "dots": "bottom" is a vector of 8, but '
        '"kind" is a vector of 4'
    ) in result.stderr
