"""Each table's optimizer, weight decay, clipping and schedules, held against PyTorch."""

import json
from dataclasses import replace

import pytest
import torch

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import assert_same_training, refusal, train_to
from tests.e2e.cluster import job_file, tessera
from tests.e2e.two_hosts import on
from tests.reference import cases, compare, model, optimizers
from tests.reference.job import Feature, Optimizer, Table
from tests.reference.optimizer_cases import (
    KINDS,
    every_kind,
    every_schedule,
    regularized,
    with_table_optimizers,
)
from tests.reference.parity import Trial, changed, run_legs, write_inputs
from tests.reference.samples import random_samples
from tests.reference.trainer import Trainer


def with_own(job, **settings):
    """Changes the settings of every table's optimizer."""

    def changed_table(table):
        return replace(table, optimizer=replace(table.optimizer or job.sparse, **settings))

    features = [replace(each, table=changed_table(each.table)) for each in job.features]
    return replace(job, features=tuple(features))


@pytest.mark.parametrize("mode", ["l2", "decoupled"])
@pytest.mark.parametrize("kind", ["sgd", "adagrad", "adam"])
def test_with_all_rows_named_the_reference_for_tables_is_torch_optim(kind, mode):
    spec = replace(KINDS[kind], weight_decay=0.1, weight_decay_mode=mode, clip_value=0.5)
    job = replace(every_schedule(), dense=spec, schedule=None)
    initial, *gradients = torch.randn(4, 5, 3, generator=torch.manual_seed(0), dtype=torch.float64)
    table, parameter = initial.clone(), initial.clone()
    update = optimizers.TableUpdate(spec, table, [range(3)])
    theirs = optimizers.dense_optimizer(spec, [parameter])
    for step, gradient in enumerate(gradients, 1):
        update(torch.arange(5), gradient, 1.0)
        parameter.grad = gradient.clone()
        optimizers.step_dense(theirs, job, step)
    torch.testing.assert_close(table, parameter, rtol=1e-12, atol=1e-12)


def test_each_setting_moves_the_reference_far_beyond_its_allowance():
    job = regularized("l2")
    samples, initial = random_samples(job, 0), model.random_weights(job, 0)

    def train(job, dtype=torch.float64):
        return Trainer(job, initial, dtype).train(samples).weights

    references = (initial, train(job), train(job, torch.float32))
    changes = [{"weight_decay": None}, {"weight_decay_mode": "decoupled"}, {"clip_value": None}]
    others = [with_own(job, **change) for change in changes]
    for change in [*changes, {"clip_norm": None}]:
        others.append(replace(job, dense=replace(job.dense, **change)))
    for other in [*others, replace(job, schedule=None)]:
        deviations = compare.compare_float32(train(other), *references)
        assert max(each.error / each.allowed for each in deviations) > 100


@pytest.mark.parametrize(("workers", "shift"), [(1, 0), (3, 0), (3, 2), (3, 4)])
def test_each_table_has_its_own(matches, workers, shift):
    matches(every_kind(shift), workers)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("mode", "dense"), [(None, "adam"), ("l2", "adam"), ("decoupled", "adagrad"), (None, "sgd")]
)
def test_weight_decay_and_clipping(matches, mode, dense, workers):
    matches(regularized(mode, dense, shift=workers), workers)


@pytest.mark.parametrize("workers", [1, 3])
def test_schedules(matches, workers):
    matches(every_schedule(), workers)


def test_the_norm_counts_sharded_and_replicated_parameters_once_and_follows_the_stash(matches):
    job = regularized("decoupled")
    weighed = Feature("weighed", Table("weighed", 30, "row_wise"), positions=3)
    job = replace(job, features=(*job.features, weighed))
    matches(cases.with_sharded_dense(cases.semi_sync(job, 3, stash_gradients=True)), 3)


def test_replicas_average_each_kind_of_state(matches):
    job = cases.replicated(cases.with_large_tables(regularized("decoupled", shift=3), 300), 3)
    scaled = replace(KINDS["adagrad"], moment_scaling=True, weight_decay=0.02)
    scaled = replace(scaled, weight_decay_mode="decoupled")
    extra = Feature("scaled", Table("scaled", 30, "row_wise", optimizer=scaled))
    trial = matches(replace(job, features=(*job.features, extra)), 4)

    checkpoint = Checkpoint(trial.output.folder)
    for table in job.tables:
        kind = (table.optimizer or job.sparse).kind
        found = checkpoint.optimizer_state(table.key)
        expected = trial.exact.optimizer_state[table.key]
        assert found.keys() - {"step"} == expected.keys() - {"step"}
        for name, state in expected.items():
            if "rowwise" in kind and name in ("sum", "exp_avg_sq"):
                state = state.mean(dim=1)
            assert found[name].shape == state.shape, (kind, name)
            assert (found[name] - state).abs().max() <= 1e-4 * state.abs().max(), (kind, name)


def test_a_resume_is_bitwise_also_with_more_steps(pool, tmp_path):
    job = cases.with_large_tables(regularized("l2"), 300)
    spec = write_inputs(job, tmp_path).spec
    whole = train_to(pool, spec, 14, 3, tmp_path / "whole")
    train_to(pool, spec, 2, 3, tmp_path / "legs")
    train_to(pool, spec, 9, 3, tmp_path / "legs", checkpoint={"every_steps": 2})
    assert_same_training(whole, train_to(pool, spec, 14, 3, tmp_path / "legs"))


def test_a_resume_on_other_plans(pool, tmp_path):
    legs = [(0, 6, 3), (2, 13, 2), (5, 20, 4)]
    runs = [
        (replace(regularized(None, shift=shift), steps=steps), on(pool, workers))
        for shift, steps, workers in legs
    ]
    trials = run_legs(runs, tmp_path)
    assert [each.output.resumed_step for each in trials] == [0, 6, 13]
    assert [each.problems() for each in trials] == [[], [], []]


def test_a_decay_until_the_last_step_is_not_stretched_unasked(pool, tmp_path):
    spec = write_inputs(every_kind(), tmp_path).spec
    open_ended = changed(spec, optimizer={"schedule": {"decay": "cosine", "final_factor": 0.1}})
    train_to(pool, open_ended, 4, 2, tmp_path / "legs")
    assert "decay_end" in refusal(pool, open_ended, tmp_path / "legs" / "out")

    ended = changed(open_ended)
    ended["optimizer"]["schedule"]["decay_end"] = 4
    assert_same_training(*(train_to(pool, ended, 8, 2, tmp_path / to) for to in ("legs", "whole")))


def test_a_warm_start_keeps_the_state_and_begins_the_schedule_anew(pool, matches, tmp_path):
    earlier = matches(replace(regularized(None), steps=7), 3)
    job = replace(regularized(None, shift=2), steps=6)
    inputs = write_inputs(job, tmp_path / "later", seed=50)
    spec = inputs.spec | {"init": {"checkpoint": str(earlier.output.folder)}}
    output = train_to(pool, spec, job.steps, 2, tmp_path / "later")
    exact, rounded = (
        each.warm_started(job, output.column_slices(job), output.replica_ranks)
        for each in (earlier.exact, earlier.rounded)
    )
    inputs = replace(inputs, initial=earlier.output.weights)
    trial = Trial(job, inputs, output, exact.train(inputs.samples), rounded.train(inputs.samples))
    assert trial.problems() == []

    spec["features"][-1]["embedding"]["optimizer"] = {"lamb": {}}
    for out in (tmp_path / "other", output.folder):
        message = refusal(pool, spec, out)
        assert f'the optimizer of table "{job.tables[-1].name}"' in message
        assert "partial_rowwise_lamb" in message


def test_the_planner_cuts_no_columns_where_rows_count_as_a_whole(tmp_path):
    def cuts_columns(kind):
        job = with_table_optimizers([Optimizer("sgd"), Optimizer(kind)])
        table = replace(job.tables[1], sharding="auto", rows=4)
        job = replace(job, features=(Feature("ids", table),), dim=16)
        spec = write_inputs(job, tmp_path / kind).spec
        spec["features"][1]["embedding"] |= {"rows": 50_000, "dim": 1024}
        spec["model"]["dlrm"]["bottom"][-1] = 1024
        spec["train"]["batch_size"] = 8192
        del spec["init"]
        plan = json.loads(tessera("plan", job_file(spec, tmp_path), "--workers=4", "--json").stdout)
        (placed,) = plan.get("plan", plan)["tables"]
        return any(int(tile.get("column_begin", 0)) > 0 for tile in placed["tiles"])

    assert cuts_columns("adam")
    assert not any(map(cuts_columns, ["partial_rowwise_adam", "lamb", "partial_rowwise_lamb"]))


REFUSALS = {
    "optimizer.dense.lamb: it is for embedding tables only": {"dense": {"lamb": {}}},
    "optimizer.sparse.adam.clip_norm: a table's row": {"sparse": {"adam": {"clip_norm": 1}}},
    "optimizer.dense.sgd.clip_value: 0 is out of range": {"dense": {"sgd": {"clip_value": 0}}},
    "optimizer.sparse.sgd.weight_decay: -1 is out of": {"sparse": {"sgd": {"weight_decay": -1}}},
    "schedule.warmup_steps: -1 is out of range": {"schedule": {"warmup_steps": -1}},
    "schedule.decay_end: it has no effect without a decay": {"schedule": {"decay_end": 5}},
    "schedule.final_factor: it is missing or 0": {"schedule": {"decay": "exponential"}},
    "schedule.final_factor: 2 is out": {"schedule": {"decay": "linear", "final_factor": 2}},
    "schedule.decay_end: inverse_sqrt has no end": {
        "schedule": {"decay": "inverse_sqrt", "decay_end": 5}
    },
    "schedule.decay_start: 3 is before the warm-up's end": {
        "schedule": {"warmup_steps": 5, "decay": "linear", "decay_start": 3}
    },
    "optimizer.dense.adam.schedule.decay_end: 5 is not after step 5": {
        "dense": {"adam": {"schedule": {"warmup_steps": 5, "decay": "cosine", "decay_end": 5}}}
    },
}


def test_bad_settings_are_named(tmp_path):
    spec = write_inputs(every_kind(), tmp_path).spec
    specs = {words: changed(spec, optimizer=bad) for words, bad in REFUSALS.items()}
    spec["features"][2]["embedding"]["optimizer"] = {"lamb": {"beta2": 1}}
    specs["features[2].embedding.optimizer.lamb.beta2: 1 is out of range"] = spec
    for words, bad in specs.items():
        result = tessera("plan", job_file(bad, tmp_path), "--workers=1", check=False)
        assert result.returncode == 2
        assert words in " ".join(result.stderr.split())
