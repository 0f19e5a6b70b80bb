"""`tessera inspect` describes checkpoints, exports and jobs' folders."""

import json
import shutil

import pytest
from safetensors.torch import load_file

from tests.e2e.cluster import tessera, train
from tests.e2e.export_checks import flip_a_bit


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """It has a full checkpoint of step 2, the changes of steps 4 and 6, and an export."""
    out = tmp_path_factory.mktemp("inspected") / "out"
    overrides = ["train={max_steps: 6, batch_size: 4}", "checkpoint={every_steps: 2, keep: 3}"]
    train(tiny.file, 1, out, overrides=overrides)
    return out


def inspect(path, *flags, code=0):
    result = tessera("inspect", path, "--json", *flags, check=False)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def test_an_export_has_the_tensors_of_its_file(folder):
    report = inspect(folder / "export", "--verify")
    stored = load_file(folder / "export" / "model.safetensors")
    assert {each["name"]: (each["shape"], each["bytes"]) for each in report["tensors"]} == {
        name: (list(tensor.shape), tensor.nbytes) for name, tensor in stored.items()
    }
    (summary,) = report["folders"]
    assert (summary["kind"], summary["step"], summary["format_version"]) == ("EXPORT", 6, 2)
    assert summary["bytes"] == (folder / "export" / "model.safetensors").stat().st_size


def test_the_walk_hides_tables_and_rebuilds_children_first(folder):
    modules = inspect(folder / "export")["modules"]
    assert modules == inspect(folder / "checkpoints" / "step-6")["modules"]
    (leaf,) = (at for at, each in enumerate(modules) if each["type"] == "EmbeddingBagCollection")
    assert [each["action"] for each in modules[leaf : leaf + 2]] == ["LEAF", "HIDDEN"]
    turns = {each["path"]: each["rebuild_turn"] for each in modules if "rebuild_turn" in each}
    assert sorted(turns.values()) == list(range(len(turns)))
    assert all(turn < turns[path.rpartition(".")[0]] for path, turn in turns.items() if path)


def test_a_checkpoint_comes_with_its_chain_and_optimizer_state(folder):
    report = inspect(folder / "checkpoints" / "step-6")
    chain = [(each["step"], each.get("base_step")) for each in report["folders"]]
    assert chain == [(6, 4), (4, 2), (2, None)]
    assert any(each["name"].startswith("optimizer.state.") for each in report["tensors"])
    text = tessera("inspect", folder).stdout
    for words in ("changes since step 4", "export", "EmbeddingBagCollection", "hidden", "[20000, "):
        assert words in text


def test_only_verify_reads_every_byte(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (part,) = (copy / "checkpoints" / "step-4").glob("*.safetensors")
    flip_a_bit(part)
    assert len(inspect(copy)["folders"]) == 4
    report = inspect(copy, "--verify", code=1)
    assert [str(part.name) in each["error"] for each in report["folders"]] == [1, 1, 0, 0]
    assert report["path"].endswith("step-2")

    flip_a_bit(copy / "export" / "model.safetensors")
    result = tessera("inspect", copy / "export", "--verify", check=False)
    assert result.returncode == 1
    assert "model.safetensors: it does not match its checksum" in result.stderr


def test_other_paths_are_refused(small_job):
    for path in (small_job, small_job.parent, small_job.parent / "missing"):
        result = tessera("inspect", path, check=False)
        assert result.returncode == 1
        assert "there is no checkpoint and no export here" in result.stderr
