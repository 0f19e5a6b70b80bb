"""A user's torch.nn.Module trains in the workers as it does in PyTorch."""

import json
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from tessera import exported
from tests.e2e.cluster import tessera
from tests.e2e.parity_checks import assert_same_bits
from tests.e2e.test_models import assert_predicts
from tests.e2e.two_hosts import on
from tests.reference.cases import replicated, semi_sync, with_sharded_dense
from tests.reference.exported import Ranker, ranker_job
from tests.reference.operator_zoo import zoo_job
from tests.reference.parity import run_legs, run_spec, run_trial, write_inputs

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    return ranker_job(tmp_path_factory.mktemp("ranker"))


def edited(file, target, old, new):
    """A copy of a saved module, with another text in its program."""
    with safetensors.safe_open(file, "pt") as stored:
        program = stored.metadata()["tessera.program"]
    assert old in program
    metadata = {"tessera.program": program.replace(old, new)}
    safetensors.torch.save_file(safetensors.torch.load_file(file), target, metadata)
    return {"file": str(target)}


@pytest.mark.parametrize("workers", [1, 3])
def test_it_matches_pytorch_after_20_steps(matches, ranker, workers):
    trial = matches(ranker, workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-4)


def test_it_matches_with_replicas_semi_sync_and_a_rank_without_rows(matches, ranker):
    matches(semi_sync(replicated(ranker, interval=3), start_batch=2), 4)


def test_it_trains_sharded_resumes_predicts_and_loads_back(pool, ranker, tmp_path):
    file = shutil.copy(ranker.network.file, tmp_path)
    job = replace(ranker, network=ranker.network.at(Path(file)))
    sharded = with_sharded_dense(replace(job, steps=13), unit_size=300)
    first, second = run_legs([(sharded, on(pool, 4)), (job, on(pool, 2))], tmp_path)
    assert first.problems() == []
    assert second.output.resumed_step == 13
    assert second.problems() == []

    Path(file).unlink()
    assert_predicts(second, tmp_path)

    module = Ranker()
    exported.load_weights(module, second.output.folder)
    assert module.key.weight is module.query.weight
    assert module.bottom[1].num_batches_tracked == 20
    for name, value in module.state_dict().items():
        key = f"module.{name}".replace("key.weight", "query.weight")
        assert name == "future" or torch.equal(value.float(), second.output.weights[key]), name

    module.key.weight = nn.Parameter(torch.zeros(8, 8))
    module.scale.data.zero_()
    with pytest.raises(exported.ExportError, match=r"it lacks key\.weight"):
        exported.load_weights(module, second.output.export)
    assert module.scale == 0


def test_a_resume_changes_no_bit_and_needs_the_same_program(pool, ranker, tmp_path):
    spec = write_inputs(ranker, tmp_path).spec
    del spec["init"]
    straight = run_spec(spec, tmp_path / "straight", on(pool, 3))
    spec["data"]["eval"] = spec["data"]["train"]
    for steps in (7, ranker.steps):
        spec["train"] |= {"max_steps": steps, "eval_every_steps": 6}
        resumed = run_spec(spec, tmp_path / "resumed", on(pool, 3))
    assert resumed.resumed_step == 7
    assert_same_bits(straight, resumed)

    spec["train"]["max_steps"] += 1
    spec["model"]["exported"] |= edited(ranker.network.file, tmp_path / "other", "silu", "relu")
    with pytest.raises(AssertionError, match="computes something else"):
        run_spec(spec, tmp_path / "resumed", on(pool, 1))


def test_training_starts_from_the_modules_own_weights(run, ranker, tmp_path):
    spec = write_inputs(ranker, tmp_path).spec
    del spec["init"]
    still = {"dense": {"sgd": {"lr": 1e-30}}}
    output = run(spec, 2, optimizer=still, train={"max_steps": 1}, parallel={"dense": "sharded"})
    for name, value in ranker.network.own.named_parameters():
        assert torch.allclose(output.weights[f"module.{name}"], value, rtol=0, atol=1e-20), name


def test_most_operators_and_frozen_weights_match_in_batches_of_one(pool, tmp_path):
    trial = run_trial(zoo_job(tmp_path), tmp_path, on(pool, 3))
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-4)
    untrained = {"module.frozen.weight", "module.frozen.bias", "module.unused"}
    assert {
        each.name for each in trial.deviations(trial.output.weights) if not each.ok
    } == untrained
    for name in untrained:
        assert torch.equal(trial.output.weights[name], trial.inputs.initial[name])


class Tiny(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, dense, embeddings):
        return self.function(embeddings["user"])


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            lambda x: torch.rand_like(x) * x.nonzero().sum() * x.sum().item(),
            "not allowed: aten.rand_like.default; aten.nonzero.default; aten.item.default.",
        ),
        (
            nn.Sequential(nn.BatchNorm1d(1, track_running_stats=False)),
            "aten.mean.dim in function.0 (BatchNorm1d) takes statistics of the batch in eval mode",
        ),
        (lambda x: x / x.shape[0], "aten.div.Tensor computes with the batch size"),
    ],
    ids=["operators", "batch_norm", "batch_size"],
)
def test_it_is_refused_at_submit_by_name(pool, tmp_path, function, cause):
    exported.save(Tiny(function), tmp_path / "tiny", embeddings={"user": 1})
    (tmp_path / "rows.csv").write_text("label,user\n1,1\n")
    spec = {
        "data": {"train": ["rows.csv"], "label": "label"},
        "features": [{"columns": ["user"], "embedding": {"rows": 2, "dim": 1}}],
        "model": {"exported": {"file": "tiny"}},
        "train": {"batch_size": 1},
    }
    (tmp_path / "job.json").write_text(json.dumps(spec))
    jobs = len(pool.jobs())
    result = pool.tessera("submit", tmp_path / "job.json", check=False)
    assert result.returncode == 2
    assert "model.exported.file" in result.stderr
    assert cause in result.stderr
    assert len(pool.jobs()) == jobs


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (Reversed.apply, "the gradient ReversedBackward in Python"),
        (lambda x: x.sum(), r"the module returns \[\]"),
        (lambda x: x if x.shape[0] < 100 else -x, "for every batch size"),
    ],
    ids=["custom_gradient", "no_batch", "branch"],
)
def test_what_cannot_be_traced_is_not_saved(tmp_path, function, cause):
    with pytest.raises(exported.ExportError, match=cause):
        exported.save(Tiny(function), tmp_path / "tiny", embeddings={"user": 1})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "aten.gelu.default",
            "aten.glu.default",
            "glu.default in encoder .* no result of the shape",
        ),
        ('"approximate":"none"', '"approximate":3', "argument `approximate` is not of the type"),
    ],
    ids=["shape", "argument"],
)
def test_a_program_that_misstates_a_call_fails_its_job(run, ranker, tmp_path, old, new, cause):
    spec = write_inputs(ranker, tmp_path).spec
    spec["model"]["exported"] |= edited(ranker.network.file, tmp_path / "edited", old, new)
    with pytest.raises(AssertionError, match=cause):
        run(spec, 1)


def test_the_docs_list_the_allowed_operators_and_each_is_a_pure_function():
    source = (ROOT / "pipeline/model/exported/allowed_operators.cc").read_text()
    families = source[source.index("constexpr") : source.index("ListOperators")]
    names = set(" ".join(re.findall(r'"\(?([^"]*?)\)?"', families)).split())
    for name in names:
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        assert not operator._schema.is_mutable, name
        assert torch.Tag.nondeterministic_seeded not in operator.tags or name == "native_dropout"
    page = (ROOT / "docs/exported.md").read_text()
    table = " ".join(re.findall(r"^\|.*", page.split("## Operators")[1].split("\n## ")[0], re.M))
    listed = set(" ".join(re.findall("`([^`]*)`", table)).split())
    assert listed == {name.partition(".")[0] for name in names}


def test_the_example_learns(pool, tmp_path, monkeypatch):
    folder = tmp_path / "exported"
    folder.mkdir()
    for name in ("job.yaml", "ranker.py"):
        shutil.copy(ROOT / "examples/exported" / name, folder)
    runpy.run_path(str(ROOT / "examples/daily_logs.py"))["write_logs"](folder / "logs")
    main = runpy.run_path(str(folder / "ranker.py"))["main"]
    monkeypatch.setattr("sys.argv", ["ranker.py"])
    main()
    job = pool.submit(folder / "job.yaml", 2, folder / "out")
    assert job["eval"]["auc"] > 0.7
    assert len(tessera("inspect", folder / "out" / "export").stdout) < 10_000
    monkeypatch.setattr("sys.argv", ["ranker.py", str(folder / "out")])
    main()
