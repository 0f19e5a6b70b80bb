"""Launchers that are killed, budgets that run out, and SIGTERM."""

import json
import signal
import time

import pytest

from tests.e2e.cluster import is_alive, start, tessera, wait_until
from tests.e2e.faults.rig import ONE_THREAD, STEPS, assert_names, faulty_pool, steps_of, time_of


def saved_job(out):
    return json.loads((out / "job.json").read_text())


def newest_checkpoint(out):
    return max(int(path.name.removeprefix("step-")) for path in out.glob("checkpoints/step-*"))


def crawl(faults, out):
    """From step 25 on, the job is too slow to end before a signal has had its effect."""
    return faults.arm("sleep", "dense", out, rank=0, visit=25, seconds=0.3, once=False)


def test_a_killed_launcher_leaves_no_process_and_the_job_goes_on_elsewhere(tiny, tmp_path):
    out, wrapper = tmp_path / "out", tmp_path / "wrapper"
    with faulty_pool(tiny, hosts=[], deadlines={"--disconnect-timeout": 1}) as rig:
        # As under a profiler, the workers are not the launcher's own children.
        wrapper.write_text('#!/bin/sh\n"$TESSERA_BIN/faulty-worker"\nexit $?\n')
        wrapper.chmod(0o755)
        launcher = rig.add_host(2, env={"TESSERA_WORKER": str(wrapper)})
        hold = rig.hold(out)
        job_id = rig.submit(out)
        hold.wait()
        workers = [worker["pid"] for worker in rig.cluster.workers()]
        assert len(launcher.family()) == 5
        struck = time.time()
        launcher.send_signal(signal.SIGKILL)
        assert launcher.wait() == -signal.SIGKILL
        assert not any(map(is_alive, workers))

        rig.add_host(2)
        job = rig.finish(job_id)
        (interruption,) = job["interruptions"]
        victim = interruption["worker"]["pid"]
        assert victim in workers
        assert_names(interruption, "DIED", victim, struck, deadline=1)
        assert job["origin"]["resumed_step"] >= 10


def test_a_job_backs_off_and_fails_once_its_budget_is_used_up(rig, tmp_path):
    kill = rig.faults.arm("kill", "dense", tmp_path, rank=1, visit=3, once=False)
    budget = ["restart.max_restarts=2", "restart.backoff_seconds=3"]
    job = rig.cluster.wait_for_end(rig.submit(tmp_path, *budget))

    deaths = kill.firings()
    assert (job["state"], job["restarts"], len(deaths)) == ("FAILED", 2, 3)
    for interruption, death in zip(job["interruptions"], deaths, strict=True):
        assert_names(interruption, "DIED", death.pid, death.time)
    assert deaths[2].time - time_of(job["interruptions"][1]["time"]) >= 3
    assert "restart.max_restarts" in job["error"]
    assert f"pid {deaths[2].pid}" in job["error"]
    report = rig.cluster.tessera("status", job["id"]).stdout
    assert report.count("interrupted ") == 3
    kill.disarm()
    rig.finish(rig.submit(tmp_path))


def test_a_job_that_gets_further_keeps_its_budget(rig, tmp_path):
    kill = rig.faults.arm("kill", "dense", tmp_path, rank=1, visit=28, once=False)
    # Time for the coordinator to hear of the checkpoint.
    rig.faults.arm("sleep", "dense", tmp_path, rank=1, visit=22, seconds=0.1, once=False)
    job = rig.finish(rig.submit(tmp_path, "restart.max_restarts=1"))
    assert job["restarts"] == len(kill.firings()) >= 2


@pytest.mark.parametrize("rank", [0, 1])
def test_sigterm_to_one_rank_loses_no_step(rig, tmp_path, rank):
    pace = crawl(rig.faults, tmp_path)
    term = rig.faults.arm("term", "dense", tmp_path, rank=rank, visit=25)
    job_id = rig.submit(tmp_path, "checkpoint.every_steps=0", "restart.max_restarts=0")
    rig.cluster.wait_for_job(job_id, lambda job: job["interruptions"], "the stop")
    pace.disarm()
    job = rig.finish(job_id)

    firing, (interruption,) = term.wait(), job["interruptions"]
    assert_names(interruption, "LEFT", firing.pid, firing.time, deadline=5)
    assert "SIGTERM" in interruption["cause"]
    assert 25 <= job["origin"]["resumed_step"] == interruption["step"] < STEPS
    wait_until(lambda: not is_alive(firing.pid), "the worker to exit")


def test_sigterm_to_a_launcher_waits_for_slow_storage(tiny, tmp_path):
    with faulty_pool(tiny, hosts=[]) as rig:
        launcher = rig.add_host(2, "--shutdown-timeout=120")
        pace = crawl(rig.faults, tmp_path)
        slow = rig.faults.arm("sleep", "fsync", f"{tmp_path}/*.safetensors", seconds=3)
        job_id = rig.submit(tmp_path, "checkpoint.every_steps=0")
        pace.wait()
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait() == 0
        assert time.time() - slow.wait().time >= 3
        last_step = steps_of(tmp_path)[-1][0]
        assert 25 <= newest_checkpoint(tmp_path) == last_step < STEPS

        pace.disarm()
        rig.add_host(2)
        job = rig.finish(job_id)
        assert job["origin"]["resumed_step"] == last_step
        assert [(each["kind"], each["counted"]) for each in job["interruptions"]] == [
            ("LEFT", False)
        ]


@pytest.mark.parametrize("impatience", ["grace period", "second signal"])
def test_a_launcher_does_not_wait_for_storage_that_hangs(tiny, tmp_path, impatience):
    with faulty_pool(tiny, hosts=[]) as rig:
        launcher = rig.add_host(
            2, f"--shutdown-timeout={2 if impatience == 'grace period' else 600}"
        )
        hang = rig.faults.arm("wedge", "fsync", f"{tmp_path}/*step-30*/*.safetensors")
        job_id = rig.submit(tmp_path)
        hang.wait()

        def has_ended():
            if impatience == "second signal":
                launcher.send_signal(signal.SIGINT)
            return not launcher.running()

        launcher.send_signal(signal.SIGTERM)
        wait_until(has_ended, "the launcher to end", timeout=20)
        launcher.wait()
        assert ("killing the workers" in launcher.stderr) == (impatience == "second signal")
        rig.add_host(2)
        assert rig.finish(job_id)["origin"]["resumed_step"] == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_to_train_checkpoints_and_the_same_command_resumes(tiny, faults, tmp_path, number):
    out = tmp_path / "out"
    command = tiny.train_command(out, "checkpoint.every_steps=0")
    pace = crawl(faults, out)
    slow = faults.arm("sleep", "fsync", f"{out}/*.safetensors", seconds=1)
    with start(*command, env=faults.env | ONE_THREAD) as train:
        pace.wait()
        train.send_signal(number)
        assert train.wait() == 1
        stopped = saved_job(out)
        assert f"resumes from step {stopped['step']}" in train.stderr
    slow.wait()
    assert stopped["state"] == "CANCELLED"
    assert 25 <= stopped["step"] == newest_checkpoint(out) == steps_of(out)[-1][0] < STEPS

    assert f"resumed from step {stopped['step']}" in tessera(*command, env=ONE_THREAD).stderr
    tiny.assert_nothing_was_lost(out)


def test_train_ends_with_its_grace_period(tiny, faults, tmp_path):
    out = tmp_path / "out"
    hang = faults.arm("wedge", "fsync", f"{out}/*step-30*/*.safetensors")
    command = [*tiny.train_command(out), "--shutdown-timeout=1"]
    with start(*command, env=faults.env | ONE_THREAD) as train:
        hang.wait()
        train.send_signal(signal.SIGTERM)
        assert train.wait(timeout=20) == 1
        assert "raise --shutdown-timeout" in train.stderr
    assert saved_job(out)["state"] == "CANCELLED"
    tessera(*command, env=ONE_THREAD)
    tiny.assert_nothing_was_lost(out)


def test_train_replaces_a_dead_worker_and_shows_it(tiny, faults, tmp_path):
    out = tmp_path / "out"
    kill = faults.arm("kill", "dense", out, rank=0, visit=25)
    result = tessera(*tiny.train_command(out), env=faults.env | ONE_THREAD)

    tiny.assert_nothing_was_lost(out)
    job, firing = saved_job(out), kill.wait()
    (interruption,) = job["interruptions"]
    assert_names(interruption, "DIED", firing.pid, firing.time)
    for shown in (result.stdout, result.stderr):
        assert interruption["cause"] in shown
        assert f"from step {job['origin']['resumed_step']}\n" in shown
