"""A job under random kills ends as an undisturbed one does.

TESSERA_CHAOS_KILLS=50 makes it a long run, and TESSERA_CHAOS_SEED another one.
"""

import os
import random
import signal
import time
from collections import Counter

import pytest

from tests.e2e.cluster import FINAL_STATES, is_alive, wait_until
from tests.e2e.faults.rig import STEPS, faulty_pool

KILLS = int(os.environ.get("TESSERA_CHAOS_KILLS", "6"))
SEED = int(os.environ.get("TESSERA_CHAOS_SEED", "0"))
# Everything that a checkpoint can hold, and enough steps for the kills to be spread over them.
JOB = (
    f"train.epochs={KILLS}",
    "parallel.pipeline=semi_sync",
    "parallel.stash_gradients=true",
    "parallel.dense=sharded",
    "checkpoint.every_steps=7",
    f"restart.max_restarts={2 * KILLS}",
    "restart.max_backoff_seconds=0.1",
)
STEP_SECONDS = 0.01


def kill(pid):
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), f"pid {pid} to die")


def kill_worker(rig, chance):
    launcher = chance.choice([each for each in rig.cluster.launchers if each.running()])
    (pid,) = wait_until(lambda: set(launcher.family()) - {launcher.pid}, "a worker")
    kill(pid)


def kill_launcher(rig, chance):
    launcher = chance.choice([each for each in rig.cluster.launchers if each.running()])
    kill(launcher.pid)
    launcher.wait()
    rig.add_host(1, wait=False)


def kill_coordinator(rig, chance):
    rig.cluster.kill_server()
    time.sleep(chance.uniform(0, 0.3))
    rig.cluster.start_server()


@pytest.mark.timeout(300 + 30 * KILLS)
def test_random_kills_change_no_bit(tiny, tmp_path):
    chance = random.Random(SEED)
    strikes = [(kill_worker, kill_launcher, kill_coordinator)[turn % 3] for turn in range(KILLS)]
    chance.shuffle(strikes)
    deadlines = {"--disconnect-timeout": 1, "--silence-timeout": 5}
    with faulty_pool(tiny, hosts=[1, 1], deadlines=deadlines) as rig:
        # Neither of these changes a result. The first gives a step a length, and the second keeps
        # the job from ending before the last kill.
        pace = rig.faults.arm("sleep", "dense", tmp_path, rank=0, seconds=STEP_SECONDS, once=False)
        gate = rig.faults.arm("hold", "export", tmp_path, rank=0, once=False)
        job_id = rig.submit(tmp_path, *JOB)
        struck_at = []
        for strike in strikes:
            # Most kills wait until the job trains again, and the rest hit its recovery.
            if chance.random() < 0.75 or not struck_at:
                goal = len(pace.firings()) + chance.randint(2, STEPS // 2)
                wait_until(lambda n=goal: len(pace.firings()) >= n or gate.firings(), "more steps")
            time.sleep(chance.uniform(0, 0.1))
            strike(rig, chance)
            job = rig.cluster.status(job_id)
            assert job["state"] not in FINAL_STATES, job["error"]
            struck_at.append(job["step"])
        pace.disarm()
        gate.disarm()
        job = rig.finish(job_id, *JOB)
        rig.assert_only_the_pool_is_left(2)

    kills = Counter(strike.__name__ for strike in strikes)
    print(f"seed {SEED}: {dict(kills)} at steps {struck_at}; {job['restarts']} restarts")
    assert job["restarts"] >= KILLS // 6
    assert job["origin"]["resumed_step"] > 0
