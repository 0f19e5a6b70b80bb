"""Disks that are full, slow or wrong, and checkpoints that are damaged."""

import json
import shutil

import pytest

from tests.e2e.cluster import tessera, wait_until
from tests.e2e.faults.rig import STEPS, faulty_pool, steps_of, weights_of

UP_TO_30 = ("train.max_steps=30", "checkpoint.keep=3")
ONLY_FULL = "checkpoint.max_increments=0"


def checkpoints_of(out):
    return sorted(path.name for path in out.glob("checkpoints/step-*") if path.name[5:].isdigit())


def train_up_to_30(rig, out, *overrides):
    assert rig.cluster.wait_for_end(rig.submit(out, *UP_TO_30, *overrides))["step"] == 30
    assert checkpoints_of(out) == ["step-10", "step-20", "step-30"]


@pytest.mark.parametrize(
    ("action", "point", "path", "cause"),
    [
        ("enospc", "write", "*/part-*1.safetensors", "No space left on device"),
        ("eio", "fsync", "*/part-*0.safetensors", "Input/output error"),
        ("eio", "fsync", "*/manifest.json*", "Input/output error"),
    ],
)
def test_a_failed_write_is_reported_and_retried(rig, tmp_path, action, point, path, cause):
    pace = rig.faults.arm("sleep", "dense", tmp_path, rank=0, seconds=0.5, once=False)
    fault = rig.faults.arm(action, point, f"{tmp_path}/{path}", once=False)
    job_id = rig.submit(tmp_path, "checkpoint.every_steps=0")
    rig.cluster.wait_for_step(job_id)

    refused = rig.cluster.tessera("checkpoint", job_id, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert cause in refused.stderr
    assert fault.wait().path in refused.stderr
    assert cause in rig.cluster.tessera("status", job_id).stdout
    assert checkpoints_of(tmp_path) == []
    fault.disarm()

    job = rig.cluster.wait_for_job(job_id, lambda job: "latest" in job["checkpoints"], "a retry")
    assert (job["state"], job["checkpoints"]["error"]) == ("RUNNING", "")
    assert job["checkpoints"]["failures"] >= 1
    rig.faults.arm("kill", "dense", tmp_path, rank=1)
    pace.disarm()
    resumed = rig.finish(job_id)
    assert resumed["restarts"] == 1
    assert resumed["origin"]["resumed_step"] == job["checkpoints"]["latest"]["step"]


def test_rows_of_a_failed_increment_are_in_the_next(rig, tmp_path):
    full = rig.faults.arm("enospc", "write", f"{tmp_path}/*step-20*/part-*")
    rig.faults.arm("kill", "rename", tmp_path / "checkpoints" / "step-50")
    job = rig.finish(rig.submit(tmp_path))
    full.wait()
    assert job["origin"]["resumed_step"] >= 40


def test_a_coordinator_with_a_full_disk_accepts_nothing_and_recovers(tiny, tmp_path):
    with faulty_pool(tiny, hosts=[2]) as rig:
        full = rig.faults.arm("enospc", "write", rig.cluster.folder / "state" / "*", once=False)
        command = ["submit", tiny.file, "--out", tmp_path, "--no-wait", "--request-id=a"]
        refused = rig.cluster.tessera(*command, "--reconnect-timeout=0.5", check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "full" in refused.stderr
        assert "--request-id a" in refused.stderr
        full.wait()
        full.disarm()
        job_id = rig.cluster.tessera(*command).stdout.strip()
        rig.finish(job_id)
        assert [job["id"] for job in rig.cluster.jobs()] == [job_id]


def test_training_goes_on_behind_a_slow_save_of_one_step(rig, tmp_path):
    write = rig.faults.arm("hold", "write", f"{tmp_path}/*step-10*/part-*1.safetensors")
    further = rig.hold(tmp_path, step=19)
    job_id = rig.submit(tmp_path)
    write.wait()
    further.wait()
    assert checkpoints_of(tmp_path) == []
    write.disarm()
    wait_until(lambda: checkpoints_of(tmp_path), "the checkpoint")
    rig.faults.arm("kill", "write", f"{tmp_path}/*step-20*/part-*")
    further.disarm()
    assert rig.finish(job_id)["origin"]["resumed_step"] == 10


def cut(checkpoint):
    (part,) = checkpoint.glob("part-*1.safetensors")
    part.write_bytes(part.read_bytes()[:-1])
    return part.name


def flip_a_bit(checkpoint):
    (part,) = checkpoint.glob("part-*1.safetensors")
    contents = bytearray(part.read_bytes())
    contents[len(contents) // 2] ^= 0x10
    part.write_bytes(contents)
    return part.name


def lose_the_manifest(checkpoint):
    (checkpoint / "manifest.json").unlink()
    return "manifest.json"


@pytest.mark.parametrize("damage", [cut, flip_a_bit, lose_the_manifest])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(rig, tmp_path, damage):
    train_up_to_30(rig, tmp_path, ONLY_FULL)
    file = damage(tmp_path / "checkpoints" / "step-30")
    job = rig.finish(rig.submit(tmp_path))

    (complaint,) = job["origin"]["passed_over"]
    assert "step-30" in complaint
    assert file in complaint
    assert (job["origin"]["resumed_step"], job["restarts"]) == (20, 0)
    assert complaint in rig.cluster.tessera("status", job["id"]).stdout


def test_a_damaged_base_takes_its_increments_with_it(rig, tmp_path):
    train_up_to_30(rig, tmp_path)
    manifest = json.loads((tmp_path / "checkpoints" / "step-30" / "manifest.json").read_text())
    assert int(manifest["base"]["step"]) == 20
    cut(tmp_path / "checkpoints" / "step-20")
    origin = rig.finish(rig.submit(tmp_path))["origin"]
    assert origin["resumed_step"] == 10
    assert ["step-20" in complaint for complaint in origin["passed_over"]] == [True, True]


def test_a_newer_format_is_refused_and_left_alone(rig, tmp_path):
    train_up_to_30(rig, tmp_path)
    manifest = tmp_path / "checkpoints" / "step-30" / "manifest.json"
    original = manifest.read_text()
    manifest.write_text('{"format_version": 99}')
    export = weights_of(tmp_path)

    command = ["submit", rig.tiny.file, "--out", tmp_path]
    refused = rig.cluster.tessera(*command, check=False)
    assert refused.returncode != 0
    assert "step-30 has format version 99, which is newer" in refused.stderr
    assert checkpoints_of(tmp_path) == ["step-10", "step-20", "step-30"]
    assert (manifest.read_text(), weights_of(tmp_path)) == ('{"format_version": 99}', export)
    manifest.write_text(original)
    assert rig.finish(rig.submit(tmp_path))["origin"]["resumed_step"] == 30


def test_retention_spares_a_checkpoint_that_is_being_restored(rig, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    hold = rig.hold(source, step=15)
    source_id = rig.submit(source, "checkpoint.keep=1", ONLY_FULL, workers=1)
    hold.wait()
    wait_until(lambda: checkpoints_of(source) == ["step-10"], "the first checkpoint")
    shutil.copytree(source / "checkpoints", copy / "checkpoints")

    read = rig.faults.arm("hold", "read", source / "checkpoints" / "step-10" / "part-*")
    reader_id = rig.submit(tmp_path / "raced", f"init.checkpoint={source}", workers=1)
    assert read.wait().pid != hold.wait().pid
    hold.disarm()
    assert rig.cluster.wait_for_end(source_id)["state"] == "SUCCEEDED"
    assert checkpoints_of(source) == ["step-10", "step-60"]
    tessera("inspect", source / "checkpoints" / "step-10", "--verify")
    read.disarm()

    raced = rig.cluster.wait_for_end(reader_id)
    assert (raced["state"], raced["origin"]["warm_start"]["step"]) == ("SUCCEEDED", 10)
    rig.cluster.wait_for_end(rig.submit(tmp_path / "calm", f"init.checkpoint={copy}", workers=1))
    assert len(steps_of(tmp_path / "raced")) == STEPS
    assert weights_of(tmp_path / "raced") == weights_of(tmp_path / "calm")
    assert "from step 10 in " in rig.cluster.tessera("status", reader_id).stdout
