"""The public gRPC API, through a client that knows it only by reflection."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from tests.e2e.cluster import Process, wait_until

JOBS = "tessera.v1.JobService"

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")


def grpcurl(cluster, *words, request=None):
    """Returns the exit code and all that was printed."""
    flags = [] if request is None else ["-format-error", "-d", json.dumps(request)]
    with Process(["grpcurl", "-plaintext", *flags, cluster.address, *words]) as process:
        return process.wait(), process.stdout + process.stderr


def call(cluster, method, **request):
    code, output = grpcurl(cluster, method, request=request)
    assert code == 0, output
    return json.loads(output)


def refusal(cluster, method, **request):
    """Returns the status code and the ErrorInfo, which grpcurl leaves as bytes."""
    code, output = grpcurl(cluster, method, request=request)
    assert code != 0, output
    status = json.loads(output)
    (info,) = status["details"]
    assert info["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
    return status["code"], base64.b64decode(info["@value"])


def error_info(reason, field=None):
    """A google.rpc.ErrorInfo on the wire: 1 is reason, 2 is domain and 3 is the metadata map."""

    def encode(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    metadata = encode(3, encode(1, b"field") + encode(2, field.encode())) if field else b""
    return encode(1, reason.encode()) + encode(2, b"tessera") + metadata


@pytest.fixture
def spec(tmp_path):
    rows = [f"{row % 2},{row / 10},{row % 7}" for row in range(32)]
    (tmp_path / "train.csv").write_text("\n".join(["label,price,item", *rows, ""]))
    return {
        "name": "by-hand",
        "data": {"train": [str(tmp_path / "train.csv")], "label": "label"},
        "features": [
            {"columns": ["price"]},
            {"columns": ["item"], "embedding": {"rows": 7, "dim": 4}},
        ],
        "model": {"dlrm": {"bottom": [4], "top": [8, 1]}},
        "train": {"batch_size": 8},
    }


def test_reflection_and_health(cluster):
    code, services = grpcurl(cluster, "list")
    assert code == 0
    assert {JOBS, "tessera.v1.WorkerService", "grpc.health.v1.Health"} <= set(services.split())
    for service in ("", JOBS):
        assert call(cluster, "grpc.health.v1.Health/Check", service=service) == {
            "status": "SERVING"
        }


def test_create_get_cancel_and_watch(cluster, spec):
    job = call(cluster, f"{JOBS}/CreateJob", spec=spec, request_id="once")
    assert job["state"] == "PENDING"
    assert "the pool is empty" in job["waiting_for"]
    assert job["spec"]["features"][1]["embedding"]["table"] == "item"
    assert call(cluster, f"{JOBS}/CreateJob", spec=spec, request_id="once") == job
    assert call(cluster, f"{JOBS}/GetJob", id=job["id"]) == job

    cancelled = call(cluster, f"{JOBS}/CancelJob", id=job["id"])
    assert cancelled["state"] == "CANCELLED"
    assert call(cluster, f"{JOBS}/CancelJob", id=job["id"]) == cancelled
    assert call(cluster, f"{JOBS}/WatchJob", id=job["id"]) == cancelled


def test_pages(cluster, spec):
    ids = [call(cluster, f"{JOBS}/CreateJob", spec=spec)["id"] for _ in range(3)]
    first = call(cluster, f"{JOBS}/ListJobs", page_size=2)
    last = call(cluster, f"{JOBS}/ListJobs", page_size=2, page_token=first["next_page_token"])
    assert [job["id"] for job in first["jobs"]] == ids[:2]
    assert [job["id"] for job in last["jobs"]] == ids[2:]
    assert "next_page_token" not in last
    assert "spec" not in first["jobs"][0]


def test_refusals(cluster, spec):
    invalid_argument, not_found = 3, 5
    unknown = refusal(cluster, f"{JOBS}/GetJob", id="nobody")
    assert unknown == (not_found, error_info("JOB_NOT_FOUND"))

    spec["features"][1]["embedding"]["rows"] = 0
    for method, request, reason, field in [
        ("CreateJob", {}, "INVALID_REQUEST", "spec"),
        ("CreateJob", {"spec": spec}, "INVALID_SPEC", "features[1].embedding.rows"),
        ("WaitOperation", {"name": "x", "timeout": "-1s"}, "INVALID_REQUEST", "timeout"),
        ("ListJobs", {"page_size": -1}, "INVALID_REQUEST", "page_size"),
        ("ListWorkers", {"page_token": "made up"}, "INVALID_REQUEST", "page_token"),
    ]:
        refused = refusal(cluster, f"{JOBS}/{method}", **request)
        assert refused == (invalid_argument, error_info(reason, field))
    assert call(cluster, f"{JOBS}/ListJobs") == {}


def test_a_job_made_by_hand_trains(cluster, spec, tmp_path):
    cluster.add_launcher(1)
    out = tmp_path / "out"
    job = call(cluster, f"{JOBS}/CreateJob", spec=spec, out_dir=str(out))
    code, output = grpcurl(cluster, f"{JOBS}/WatchJob", request={"id": job["id"]})
    assert code == 0, output

    saved = json.loads((out / "job.json").read_text())
    assert (saved["state"], saved["step"], saved["samples"]) == ("SUCCEEDED", 4, 32), saved["error"]
    (worker,) = call(cluster, f"{JOBS}/ListWorkers")["workers"]
    assert saved["workers"][0]["pid"] == worker["pid"]


def test_a_checkpoint_is_an_operation_that_outlives_the_coordinator(cluster, spec, tmp_path):
    failed_precondition = 9
    out = tmp_path / "out"
    spec["train"]["epochs"] = 10**8
    job_id = call(cluster, f"{JOBS}/CreateJob", spec=spec, out_dir=str(out))["id"]
    refused = refusal(cluster, f"{JOBS}/CheckpointJob", id=job_id)
    assert refused == (failed_precondition, error_info("JOB_NOT_STARTED"))

    cluster.add_launcher(1)
    step = cluster.wait_for_step(job_id)["step"]
    name = call(cluster, f"{JOBS}/CheckpointJob", id=job_id, request_id="once")["name"]
    cluster.kill_server()
    cluster.start_server()
    wait_until(lambda: call(cluster, f"{JOBS}/WaitOperation", name=name).get("done"), "its result")
    operation = call(cluster, f"{JOBS}/GetOperation", name=name)
    assert int(operation["checkpoint"]["step"]) >= step
    assert (Path(operation["checkpoint"]["path"]) / "manifest.json").exists()
    assert call(cluster, f"{JOBS}/CheckpointJob", id=job_id, request_id="once") == operation
    assert call(cluster, f"{JOBS}/ListOperations", job_id=job_id) == {"operations": [operation]}

    call(cluster, f"{JOBS}/CancelJob", id=job_id)
    assert cluster.wait_for_end(job_id)["restarts"] == 0
    spec["features"][1]["embedding"]["rows"] = 8
    refused = refusal(cluster, f"{JOBS}/CreateJob", spec=spec, out_dir=str(out))
    assert refused == (failed_precondition, error_info("NOT_RESUMABLE", "out_dir"))
