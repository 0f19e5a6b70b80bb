"""Past a limit, the refusal is clear and memory stays small."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.e2e.cluster import TIMEOUT, Cluster, job_file, program, tessera, wait_until
from tests.e2e.keys import Keys, open_channel

Code = grpc.StatusCode
MIB = 1 << 20
JOBS = "/tessera.v1.JobService"
HEALTH = "/grpc.health.v1.Health"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"

HOSTILE_FILES = {
    "larger than 16 MiB": lambda: "#" * (17 * MIB),
    "lines, commas, colons and brackets": lambda: '{"data": [' + "1," * (7 * MIB) + "]}",
    "nested too deeply": lambda: "data: " + "{a: " * 10_000,
    "aliases written out": lambda: f"data: {{train: [&a {'a' * MIB}{', *a' * 10_000}]}}",
    "has 1000000000 columns": lambda: "data: {train: /a, columns: c1..c1000000000}",
}


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def with_id(job_id):
    """A request whose first field is `id`."""
    return bytes([0x0A, len(job_id)]) + job_id.encode()


def refusal_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as refused:
        call(*arguments, timeout=TIMEOUT, **options)
    return refused.value.code(), refused.value.details()


@pytest.mark.parametrize("cause", HOSTILE_FILES)
def test_a_hostile_job_file_is_refused_in_little_memory(cause, tmp_path):
    (tmp_path / "job.yaml").write_text(HOSTILE_FILES[cause]())
    # An allocation beyond the limit would end in another message and exit code.
    limited = ["prlimit", f"--data={192 * MIB}", program(), "plan", tmp_path / "job.yaml"]
    result = subprocess.run([*limited, "--workers=1"], capture_output=True, text=True)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("item", "count", "cause"),
    [("1|", 4 * MIB, r'line 3, column "c".*at most 4194304'), ("1", 65 * MIB, "line 3 .* 64 MiB")],
)
def test_an_enormous_bag_or_line_is_named(item, count, cause, tmp_path):
    (tmp_path / "rows.csv").write_text(f"y,x,c\n0,1,1\n1,2,{item * count}1\n")
    sparse = {"columns": ["c"], "separator": "|", "embedding": {"rows": 10, "dim": 4}}
    job = {
        "data": {"train": [tmp_path / "rows.csv"], "label": "y"},
        "features": [{"columns": ["x"]}, sparse],
        "model": {"dlrm": {"bottom": [4], "top": [4, 1]}},
        "train": {"batch_size": 2},
    }
    flags = ["--workers=1", f"--out={tmp_path / 'out'}"]
    result = tessera("train", job_file(job, tmp_path), *flags, check=False)
    assert result.returncode != 0
    assert re.search(f"rows.csv.*{cause}", result.stderr), result.stderr


def test_a_caller_without_the_token_cannot_fill_memory(tmp_path):
    keys = Keys(tmp_path)
    huge = bytes(128 * MIB)
    with Cluster(*keys.token_flags) as cluster, open_channel(cluster) as channel:
        check = channel.unary_unary(f"{HEALTH}/Check")
        assert check(b"", TIMEOUT) == SERVING
        before = peak_bytes(cluster.server.pid)
        create = channel.unary_unary(f"{JOBS}/CreateJob")
        assert refusal_of(create, huge)[0] == Code.UNAUTHENTICATED
        reader = list(keys.header("read").items())
        assert refusal_of(create, huge, metadata=reader)[0] == Code.PERMISSION_DENIED
        assert refusal_of(channel.unary_unary("/no/such"), huge)[0] == Code.UNIMPLEMENTED
        assert check(huge, TIMEOUT) == SERVING
        watch = channel.unary_stream(f"{HEALTH}/Watch")(huge, TIMEOUT)
        assert next(watch) == SERVING
        watch.cancel()
        assert peak_bytes(cluster.server.pid) - before < 32 * MIB


def test_an_oversized_request_is_refused_and_the_next_is_served(cluster):
    with open_channel(cluster) as channel:
        create = channel.unary_unary(f"{JOBS}/CreateJob")
        code, details = refusal_of(create, bytes(17 * MIB))
        assert (code, str(16 * MIB) in details) == (Code.RESOURCE_EXHAUSTED, True)
        before = peak_bytes(cluster.server.pid)
        code, details = refusal_of(create, bytes(128 * MIB), compression=grpc.Compression.Gzip)
        assert (code, "gzip" in details) == (Code.UNIMPLEMENTED, True)
        assert peak_bytes(cluster.server.pid) - before < 32 * MIB
    assert cluster.jobs() == []


def test_connections_leave_files_for_the_coordinator(small_job):
    with Cluster(prefix=["prlimit", "--nofile=256"]) as cluster, open_channel(cluster) as channel:
        list_jobs = channel.unary_unary(f"{JOBS}/ListJobs")
        list_jobs(b"", TIMEOUT)
        host, _, port = cluster.address.rpartition(":")
        flood = [socket.create_connection((host, int(port)), TIMEOUT) for _ in range(300)]
        # A connection that was taken hears the server's settings, and any other its end.
        taken = sum(bool(each.recv(1)) for each in flood)
        assert 150 < taken <= 192
        assert len(os.listdir(f"/proc/{cluster.server.pid}/fd")) < 240
        list_jobs(b"", TIMEOUT)
        for each in flood:
            each.close()
        wait_until(lambda: cluster.tessera("list", check=False).returncode == 0, "room")
        assert cluster.submit(small_job, 1, wait=False)["state"] == "PENDING"


def test_watchers_are_counted(cluster, small_job):
    request = with_id(cluster.submit(small_job, 1, wait=False)["id"])
    with open_channel(cluster) as channel:

        def watch(method):
            call = channel.unary_stream(method)(request, TIMEOUT)
            next(call)
            return call

        for method, limit in ((f"{JOBS}/WatchJob", 1024), (f"{HEALTH}/Watch", 256)):
            watches = [watch(method) for _ in range(limit)]
            with pytest.raises(grpc.RpcError, match=f"(?s)RESOURCE_EXHAUSTED.*{limit}"):
                watch(method)
            assert len(cluster.jobs()) == 1
            for each in watches:
                each.cancel()


def test_health_watchers_hear_of_a_shutdown(cluster):
    with open_channel(cluster) as channel:
        watch = channel.unary_stream(f"{HEALTH}/Watch")(b"", TIMEOUT)
        assert next(watch) == SERVING
        cluster.server.send_signal(signal.SIGTERM)
        assert list(watch) == [NOT_SERVING]
        assert cluster.server.wait() == 0


def test_a_stalled_watcher_holds_up_no_one(cluster, small_job):
    cluster.add_launcher(1)
    job_id = cluster.submit(small_job, 1, wait=False, overrides=["train.epochs=1000000"])["id"]
    # With a window of one byte and no read, the server cannot finish even its first message.
    options = [("grpc.http2.lookahead_bytes", 1), ("grpc.http2.bdp_probe", 0)]
    with (
        open_channel(cluster, options) as channel,
        cluster.start("watch", job_id, "--json") as frozen,
        cluster.start("watch", job_id, "--json") as healthy,
    ):
        stalled = [channel.unary_stream(f"{JOBS}/WatchJob")(with_id(job_id)) for _ in range(100)]
        for call in stalled:
            call.initial_metadata()
        frozen.wait_until(lambda: frozen.stdout, "its first line")
        frozen.send_signal(signal.SIGSTOP)
        cluster.wait_for_step(job_id, int(cluster.status(job_id)["step"]) + 200)
        assert cluster.cancel(job_id)["state"] == "CANCELLED"
        healthy.wait()
        assert json.loads(healthy.stdout.splitlines()[-1])["state"] == "CANCELLED"
        assert cluster.submit(small_job, 1)["state"] == "SUCCEEDED"

        assert not any(call.done() for call in stalled)
        cluster.server.send_signal(signal.SIGTERM)
        assert cluster.server.wait() == 0
