"""A coordinator, its launchers and the commands that drive them."""

import json
import os
import shutil
import signal
import socket
import time
from datetime import datetime

import pytest

from tests.e2e.cluster import DEVICE, Process, is_alive, program, start, tessera, wait_until

ENDLESS = ["train.epochs=1e8"]


def pids(workers: list[dict]) -> set[int]:
    return {worker["pid"] for worker in workers}


def start_endless_job(cluster, job_file, workers: int, *overrides: str) -> dict:
    """Returns the job once it trains."""
    job = cluster.submit(job_file, workers, overrides=[*ENDLESS, *overrides], wait=False)
    return cluster.wait_for_step(job["id"])


def test_one_job_after_another_and_two_at_once(cluster, small_job):
    cluster.add_launcher(2)
    pool = pids(cluster.workers())
    first = cluster.submit(small_job)
    assert (first["state"], first["samples"], pids(first["workers"])) == ("SUCCEEDED", 2000, pool)

    endless = start_endless_job(cluster, small_job, 1)
    beside = cluster.submit(small_job, 1)
    assert pids(beside["workers"]) == pool - pids(endless["workers"])
    queued = cluster.submit(small_job, 2, wait=False)
    assert (queued["state"], cluster.status(endless["id"])["state"]) == ("PENDING", "RUNNING")

    cancelled = json.loads(cluster.tessera("cancel", endless["id"], "--json").stdout)
    assert cancelled["state"] == "CANCELLED"
    last = cluster.wait_for_end(queued["id"])
    assert (last["state"], pids(last["workers"])) == ("SUCCEEDED", pool)
    assert datetime.fromisoformat(last["start_time"]) >= datetime.fromisoformat(
        cancelled["end_time"]
    )
    assert last["eval"] == first["eval"]


def test_two_launchers_act_as_two_hosts(cluster, small_job):
    for node in (1, 0):
        cluster.add_launcher(2, "--nnodes=2", env={"PET_NODE_RANK": str(node)})
    assert sorted(worker["launch_rank"] for worker in cluster.workers()) == [0, 1, 2, 3]
    sharding = "features[1].embedding.sharding=table_row_wise"
    job = cluster.submit(small_job, overrides=[sharding])

    assert (job["state"], job["samples"]) == ("SUCCEEDED", 2000)
    hosts = [worker["launcher"] for worker in job["workers"]]
    assert hosts[0] == hosts[1] != hosts[2] == hosts[3]
    assert {tile["rank"] for tile in job["plan"]["tables"][0]["tiles"]} in ({0, 1}, {2, 3})


def test_workers_run_under_torchrun(cluster, small_job):
    if shutil.which("torchrun") is None:
        pytest.skip("torchrun is not on the PATH")
    flags = ["--no-python", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    command = ["torchrun", *flags, "--rdzv-endpoint=127.0.0.1:0", program("tessera-worker")]
    torchrun = cluster.adopt(Process(command, env=cluster.env | {"TESSERA_DEVICE": DEVICE}))
    torchrun.wait_until(lambda: len(cluster.workers()) == 2, "its workers to join")

    job = cluster.submit(small_job)
    assert (job["state"], job["samples"], len(job["workers"])) == ("SUCCEEDED", 2000, 2)
    assert job["workers"][0]["launcher"] == job["workers"][1]["launcher"]
    torchrun.send_signal(signal.SIGTERM)
    torchrun.wait()
    wait_until(lambda: not any(map(is_alive, pids(job["workers"]))), "its workers to end")


def test_submit_list_status_and_watch(cluster, small_job, tmp_path):
    name = "red \x1b[31m\x9b\nname"
    flags = ["--no-wait", "--out", tmp_path, f"--set=name={name}"]
    (job_id,) = cluster.tessera("submit", small_job, *flags).stdout.splitlines()
    assert "the pool is empty" in cluster.tessera("status", job_id).stdout

    with start("watch", job_id, "--json", env=cluster.env) as watch:
        watch.wait_until(lambda: watch.stdout, "its first line")
        cluster.add_launcher(1)
        assert watch.wait() == 0
        changes = [json.loads(line) for line in watch.stdout.splitlines()]
    assert (changes[0]["state"], changes[-1]["state"]) == ("PENDING", "SUCCEEDED")
    steps = [change["step"] for change in changes]
    assert steps == sorted(steps)
    assert changes[-1] == cluster.status(job_id) == json.loads((tmp_path / "job.json").read_text())
    assert [(job["id"], job["name"], job["step"]) for job in cluster.jobs()] == [(job_id, name, 20)]

    for command in (["list"], ["list", "--json"], ["status", job_id], ["watch", job_id]):
        result = cluster.tessera(*command)
        assert "SUCCEEDED" in result.stdout
        assert not {"\x1b", "\x9b"} & set(result.stdout + result.stderr + cluster.server.stderr)
    assert len(cluster.tessera("list").stdout.splitlines()) == 2

    followed = cluster.tessera("submit", small_job)
    assert followed.stdout == cluster.jobs()[-1]["id"] + "\n"
    assert "SUCCEEDED" in followed.stderr


def test_ctrl_c_ends_a_watch_and_cancel_ends_the_job(cluster, small_job):
    with start("submit", small_job, env=cluster.env) as submit:
        submit.wait_until(lambda: "waiting for" in submit.stderr, "it to follow the job")
        submit.send_signal(signal.SIGINT)
        assert submit.wait() == 1
        job_id = submit.stdout.strip()
    assert cluster.status(job_id)["state"] == "PENDING"
    assert "CANCELLED" in cluster.tessera("cancel", job_id).stdout
    assert cluster.tessera("watch", job_id, check=False).returncode == 1


def test_refused_requests(cluster, small_job, tmp_path):
    for command in ("status", "watch", "cancel", "checkpoint"):
        result = cluster.tessera(command, "j0", check=False)
        assert (result.returncode, 'no job has the id "j0"' in result.stderr) == (1, True)

    # Only the coordinator looks for the data, and yet its refusal points into the file.
    moved = shutil.copy(small_job, tmp_path)
    result = cluster.tessera("submit", moved, check=False)
    assert result.returncode == 2
    assert result.stderr.startswith(f"{moved}:")
    assert result.stderr.count("data.train[0]: ") == 1
    assert cluster.jobs() == []

    result = tessera("serve", "--state", tmp_path, "--listen", cluster.address, check=False)
    assert (result.returncode, "cannot listen" in result.stderr) == (1, True)


def test_an_absent_coordinator_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for command in (["list"], ["watch", "j0"]):
            result = tessera(*command, "--coordinator", address, check=False)
            assert (result.returncode, address in result.stderr) == (1, True)
            assert "Trying again" not in result.stderr


def test_a_checkpoint_on_request(cluster, small_job):
    cluster.add_launcher(1)
    job = start_endless_job(cluster, small_job, 1)
    first = cluster.tessera("checkpoint", job["id"], "--request-id=a").stdout
    assert first.startswith(f"{job['out_dir']}/checkpoints/step-")
    assert os.path.isdir(first.strip())
    assert cluster.tessera("checkpoint", job["id"], "--request-id=a").stdout == first
    name = cluster.tessera("checkpoint", job["id"], "--no-wait").stdout
    assert name == f"jobs/{job['id']}/operations/2\n"
    cluster.cancel(job["id"])
    assert cluster.tessera("checkpoint", job["id"], check=False).returncode == 1


def test_a_job_without_restarts_fails_on_a_lost_worker_and_the_next_one_runs(cluster, small_job):
    cluster.add_launcher(3, "--max-restarts=0")
    job = start_endless_job(cluster, small_job, 3, "restart.max_restarts=0")
    victim = job["workers"][1]["pid"]
    struck = time.time()
    os.kill(victim, signal.SIGKILL)

    failed = cluster.wait_for_end(job["id"])
    assert failed["state"] == "FAILED"
    assert "rank 1 " in failed["error"]
    assert str(victim) in failed["error"]
    assert datetime.fromisoformat(failed["end_time"]).timestamp() - struck < 30

    following = cluster.submit(small_job, 2)
    assert pids(following["workers"]) == pids(job["workers"]) - {victim}


def test_a_dead_worker_is_replaced_until_the_restarts_run_out(cluster):
    launcher = cluster.add_launcher(1, "--max_restarts", "1")
    (first,) = pids(cluster.workers())
    os.kill(first, signal.SIGKILL)
    (second,) = launcher.wait_until(lambda: pids(cluster.workers()) - {first}, "a replacement")
    os.kill(second, signal.SIGKILL)
    assert launcher.wait() == 1
    assert f"rank 0 (pid {second}) was killed by SIGKILL" in launcher.stderr


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_a_signal_to_the_launcher_leaves_no_worker(cluster, small_job, number):
    launcher = cluster.add_launcher(2)
    job = start_endless_job(cluster, small_job, 2)
    launcher.send_signal(number)
    assert launcher.wait() == (-number if number == signal.SIGKILL else 0)
    assert not any(map(is_alive, pids(job["workers"])))
    waiting = cluster.wait_for_job(job["id"], lambda job: job["interruptions"], "the loss")
    assert waiting["state"] == "PENDING"
    assert ("latest" in waiting["checkpoints"]) == (number != signal.SIGKILL)
