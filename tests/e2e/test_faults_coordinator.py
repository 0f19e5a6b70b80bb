"""A coordinator that dies, and control messages that go astray."""

import json
import signal

import pytest

from tests.e2e.cluster import start, tessera, wait_until
from tests.e2e.faults.rig import REPLICAS, STEPS, control_proxy, faulty_pool, steps_of


def pids_of(workers):
    return {worker["pid"] for worker in workers}


def submit_command(rig, out, *flags):
    return ["submit", rig.tiny.file, "--workers=2", "--out", out, "--json", *flags]


def jobs_in(rig, out):
    return [job["id"] for job in rig.cluster.jobs() if job["out_dir"] == str(out)]


def test_a_job_survives_a_kill_just_after_it_was_accepted(tiny, tmp_path):
    with faulty_pool(tiny, hosts=[]) as rig:
        command = submit_command(rig, tmp_path, "--no-wait", "--request-id=nightly-1")
        job_id = json.loads(rig.cluster.tessera(*command).stdout)["id"]
        rig.cluster.kill_server()
        rig.cluster.start_server()

        assert json.loads(rig.cluster.tessera(*command).stdout)["id"] == job_id
        rig.add_host(2)
        assert rig.finish(job_id)["restarts"] == 0
        assert jobs_in(rig, tmp_path) == [job_id]


@pytest.mark.parametrize("point", ["write", "fsync"])
def test_a_kill_in_the_middle_of_accepting_a_job_leaves_exactly_one(rig, tmp_path, point):
    kill = rig.faults.arm("kill", point, rig.cluster.folder / "state" / "*")
    with rig.cluster.start(*submit_command(rig, tmp_path)) as submit:
        assert kill.wait().pid == rig.cluster.server.pid
        assert rig.cluster.server.wait() == -signal.SIGKILL
        submit.wait_until(lambda: "Trying again" in submit.stderr, "it to notice")
        assert "submitted" not in submit.stderr
        rig.cluster.start_server()
        assert submit.wait() == 0
        job_id = json.loads(submit.stdout)["id"]
    assert rig.finish(job_id)["restarts"] == 0
    assert jobs_in(rig, tmp_path) == [job_id]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_training_goes_on_while_the_coordinator_is_down(rig, tmp_path, number):
    early, late = rig.hold(tmp_path, step=5), rig.hold(tmp_path, step=45)
    workers = pids_of(rig.cluster.workers())
    with rig.cluster.start(*submit_command(rig, tmp_path)) as submit:
        early.wait()
        submit.wait_until(lambda: "submitted" in submit.stderr, "the reply")
        rig.cluster.server.send_signal(number)
        assert rig.cluster.server.wait() == (0 if number == signal.SIGTERM else -number)
        early.disarm()
        late.wait()
        assert (tmp_path / "checkpoints" / "step-30").is_dir()

        submit.wait_until(lambda: "Trying again" in submit.stderr, "it to notice")
        rig.cluster.start_server()
        (job_id,) = jobs_in(rig, tmp_path)
        assert rig.cluster.wait_for_job(
            job_id, lambda job: job["checkpoints"].get("latest"), "news"
        )
        late.disarm()
        assert submit.wait() == 0
        assert "the coordinator is back" in submit.stderr
    job = rig.finish(job_id)
    assert (job["restarts"], job["generation"], pids_of(job["workers"])) == (0, 1, workers)


def test_a_job_that_finishes_while_the_coordinator_is_down_succeeds(rig, tmp_path):
    hold = rig.hold(tmp_path)
    job_id = rig.submit(tmp_path)
    hold.wait()
    rig.cluster.kill_server()
    hold.disarm()
    launcher = rig.cluster.launchers[0]
    wait_until(lambda: launcher.stderr.count(f"job {job_id} finished") == 2, "the job to finish")
    assert len(steps_of(tmp_path)) == STEPS
    rig.cluster.start_server()
    assert rig.finish(job_id)["restarts"] == 0


def test_a_requested_checkpoint_survives_a_kill_in_the_middle_of_its_commit(rig, tmp_path):
    pace = rig.faults.arm("sleep", "dense", tmp_path, rank=0, seconds=0.5, once=False)
    commit = rig.faults.arm("hold", "rename", tmp_path / "checkpoints" / "step-*")
    job_id = rig.submit(tmp_path, "checkpoint.every_steps=0")
    rig.cluster.wait_for_step(job_id)
    with rig.cluster.start("checkpoint", job_id) as request:
        path = commit.wait().path
        rig.cluster.kill_server()
        commit.disarm()
        request.wait_until(lambda: "Trying again" in request.stderr, "it to notice")
        rig.cluster.start_server()
        assert request.wait() == 0
        assert request.stdout == path + "\n"
    tessera("inspect", path, "--verify")
    pace.disarm()
    assert rig.finish(job_id)["restarts"] == 0


def test_a_second_coordinator_refuses_the_folder_and_the_port(rig, tmp_path):
    hold = rig.hold(tmp_path / "out")
    job_id = rig.submit(tmp_path / "out")
    hold.wait()
    state = rig.cluster.folder / "state"
    same_folder = tessera("serve", "--state", state, "--listen=127.0.0.1:0", check=False)
    assert (same_folder.returncode, same_folder.stdout) == (1, "")
    assert str(state) in same_folder.stderr
    assert "another coordinator" in same_folder.stderr
    flags = ["--state", tmp_path / "state", "--listen", rig.cluster.address]
    same_port = tessera("serve", *flags, check=False)
    assert (same_port.returncode, "cannot listen" in same_port.stderr) == (1, True)
    hold.disarm()
    assert rig.finish(job_id)["restarts"] == 0


def test_a_client_gives_up_on_a_coordinator_that_stays_away(tiny, tmp_path):
    with faulty_pool(tiny, hosts=[]) as rig:
        job_id = rig.submit(tmp_path)
        with rig.cluster.start("watch", job_id, "--reconnect-timeout=0.5") as watch:
            watch.wait_until(lambda: "waiting for" in watch.stderr, "it to follow the job")
            rig.cluster.kill_server()
            assert watch.wait() == 1
            assert "gave up after --reconnect-timeout 0.5" in watch.stderr


def test_lost_replies_are_asked_for_again_and_act_once(rig, tmp_path):
    pace = rig.faults.arm("sleep", "dense", tmp_path, rank=0, seconds=0.5, once=False)
    losses = ["--lose-reply=CreateJob", "--lose-reply=CheckpointJob"]
    with control_proxy(rig.cluster, *losses) as (proxy, detour):
        submitted = tessera(*submit_command(rig, tmp_path, "--no-wait"), env=detour)
        job_id = json.loads(submitted.stdout)["id"]
        rig.cluster.wait_for_step(job_id)
        operation = json.loads(tessera("checkpoint", job_id, "--json", env=detour).stdout)
        assert proxy.stdout.count("lost the reply") == 2
    assert (operation["done"], operation["metadata"]["number"]) == (True, 1)
    pace.disarm()
    assert rig.finish(job_id)["restarts"] == 0
    assert jobs_in(rig, tmp_path) == [job_id]


def test_dropped_delayed_and_duplicated_messages_change_nothing(tiny, tmp_path):
    with (
        faulty_pool(tiny, hosts=[]) as rig,
        control_proxy(rig.cluster, "--mistreat=0.5", "--seed=1") as (proxy, detour),
    ):
        launcher = rig.add_host(2, env=detour)
        kinds = {
            f"{fault} {message}"
            for fault in ("dropped", "delayed", "duplicated")
            for message in ("status", "orders")
        }
        rounds = 0
        while rounds < 2 or not kinds <= set(proxy.stdout.splitlines()):
            out = tmp_path / str(rounds)
            rig.faults.arm("kill", "dense", out, rank=rounds % 2, visit=25)
            job = rig.finish(rig.submit(out))
            assert [each["kind"] for each in job["interruptions"]] == ["DIED"]
            rounds += 1
        rig.assert_only_the_pool_is_left(2)
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait() == 0


def test_a_sync_a_checkpoint_and_a_cancel_at_once(rig, tmp_path):
    hold = rig.hold(tmp_path, step=16)
    pace = rig.faults.arm("sleep", "dense", tmp_path, rank=0, visit=17, seconds=0.2, once=False)
    job_id = rig.submit(tmp_path, *REPLICAS)
    hold.wait()
    # Up to step 28 both intervals sync after the same batches, so the result can be compared.
    rig.cluster.tessera("sync", job_id, "--interval=21", "--no-wait")
    env = rig.cluster.env
    with start("checkpoint", job_id, "--json", env=env) as checkpoint:
        checkpoint.wait_until(lambda: "waiting for" in checkpoint.stderr, "its request")
        rig.cluster.tessera("cancel", job_id, "--no-wait")
        hold.disarm()
        assert checkpoint.wait() == 0
        saved = json.loads(checkpoint.stdout)["checkpoint"]

    job = rig.cluster.wait_for_end(job_id)
    assert (job["state"], job["restarts"]) == ("CANCELLED", 0)
    assert 15 <= saved["step"] <= job["checkpoints"]["latest"]["step"] == job["step"] <= 28
    assert {worker["step"] for worker in job["workers"]} == {job["step"]}
    assert job["sync"]["requested"] == {"revision": 1, "interval_batches": 21}
    pace.disarm()
    resumed = rig.finish(rig.submit(tmp_path, *REPLICAS), *REPLICAS)
    assert resumed["origin"]["resumed_step"] == job["step"]
