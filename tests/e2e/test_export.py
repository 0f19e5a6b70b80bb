"""`tessera export`, and a job's own export."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.e2e.cluster import Cluster, tessera
from tests.e2e.export_checks import (
    files_of,
    flip_a_bit,
    manifest_of,
    peak_bytes,
    peak_bytes_so_far,
    predict,
)
from tests.e2e.faults.rig import REPLICAS, weights_of
from tests.reference import shop
from tests.reference.cases import every_sharding, with_half_tables, with_sharded_dense
from tests.reference.parity import write_inputs
from tests.reference.preprocessing import xxh3
from tests.reference.trainer import Trainer

ODD_WIDTH = replace(every_sharding(), dim=13, steps=3)
FROZEN = {name: {"sgd": {"lr": 0}} for name in ("sparse", "dense")}


def export(cluster, job, to, *flags):
    cluster.tessera("export", job["id"], "--to", to, *flags)
    return to


def refusal(cluster, job, to, *flags, code=1):
    """Returns the message, having seen to it that nothing was written."""
    before = set(to.parent.iterdir())
    result = cluster.tessera("export", job["id"], "--to", to, *flags, check=False)
    assert result.returncode == code, result.stderr
    assert set(to.parent.iterdir()) == before
    return result.stderr


def own_export(job):
    return Path(job["out_dir"]) / "export"


def one_table(small_job, rows, dim):
    return {
        "data": {"train": [small_job.parent / "train*"], "label": "label"},
        "features": [
            {"columns": ["dense_0"]},
            {
                "columns": ["sparse_0"],
                "transforms": ["hash"],
                "embedding": {"rows": rows, "dim": dim, "sharding": "row_wise"},
            },
        ],
        "model": {"dlrm": {"bottom": [dim], "top": [4, 1]}},
        "optimizer": {"sparse": {"sgd": {}}},
        "train": {"batch_size": 10, "max_steps": 2},
        "checkpoint": {"snapshot_bytes": 0},
    }


@pytest.fixture(scope="module")
def workers(shared_rig):
    return shared_rig.cluster


@pytest.fixture(scope="module")
def odd_inputs(tmp_path_factory):
    return write_inputs(ODD_WIDTH, tmp_path_factory.mktemp("odd"))


@pytest.fixture(scope="module")
def odd_job(workers, odd_inputs):
    return workers.submit(odd_inputs.spec, 2)


@pytest.mark.parametrize(
    ("job", "table_dtype"),
    [
        (with_sharded_dense(shop.JOB), "as_trained"),
        (with_half_tables(shop.JOB_WITHOUT_HASHES, "bf16"), "fp32"),
        (shop.JOB, "int4"),
    ],
    ids=["sharded dense", "bf16 as fp32", "int4"],
)
def test_the_streamed_export_is_the_jobs_own(workers, tmp_path, job, table_dtype):
    spec = shop.write_inputs(job, tmp_path).spec | {"export": {"table_dtype": table_dtype}}
    ended = workers.submit(spec, 2)
    own = files_of(own_export(ended))
    assert set(own) == {"model.json", "model.safetensors", "vocabulary-0.txt"}
    assert str(tmp_path).encode() not in own["model.json"]
    for file in manifest_of(own_export(ended))["files"]:
        assert file["checksum"] == f"{xxh3(own[file['name']]):016x}"
    assert files_of(export(workers, ended, tmp_path / "copy")) == own

    with (tmp_path / "countries.txt").open("a") as vocabulary:
        vocabulary.write("added later\n")
    assert files_of(export(workers, ended, tmp_path / "copy")) == own
    (tmp_path / "countries.txt").write_text("fr\nde\n")
    assert "countries.txt: this vocabulary has changed" in refusal(
        workers, ended, tmp_path / "changed"
    )
    shutil.rmtree(Path(ended["out_dir"]) / "checkpoints")
    assert files_of(export(workers, ended, tmp_path / "copy")) == own
    if table_dtype == "int4":
        assert "only as int4" in refusal(workers, ended, tmp_path / "x", "--table-dtype=fp32")


@pytest.mark.parametrize(
    ("overrides", "restarts"), [((), True), (REPLICAS, False)], ids=["restart", "replicas"]
)
def test_a_running_job_is_exported_and_trains_on_unchanged(rig, tmp_path, overrides, restarts):
    held = rig.hold(tmp_path / "out", step=23)
    job_id = rig.submit(tmp_path / "out", *overrides, "checkpoint.keep=20")
    held.wait()
    with rig.cluster.start("export", job_id, "--to", tmp_path / "model", "--json") as client:
        client.wait_until(lambda: "waiting for" in client.stderr, "its request")
        if restarts:
            rig.cluster.kill_server()
            rig.cluster.start_server()
        held.disarm()
        assert client.wait() == 0, client.stderr
        step = json.loads(client.stdout)["step"]
    rig.finish(job_id, *overrides)

    assert step >= 23
    shorter = rig.submit(tmp_path / "shorter", *overrides, f"train.max_steps={step}")
    assert rig.cluster.wait_for_end(shorter)["state"] == "SUCCEEDED"
    assert files_of(tmp_path / "model")["model.safetensors"] == weights_of(tmp_path / "shorter")


def test_an_interrupted_client_leaves_nothing_and_a_cancelled_job_is_exported(rig, tmp_path):
    held = rig.hold(tmp_path / "out", step=13)
    job_id = rig.submit(tmp_path / "out", "train.epochs=100000")
    held.wait()
    with rig.cluster.start("export", job_id, "--to", tmp_path / "client" / "model") as client:
        client.wait_until(lambda: "waiting for" in client.stderr, "its request")
        client.send_signal(signal.SIGINT)
        assert client.wait() == 1
    assert list((tmp_path / "client").iterdir()) == []
    held.disarm()
    job = rig.cluster.cancel(job_id)
    assert not own_export(job).exists()
    assert manifest_of(export(rig.cluster, job, tmp_path / "model"))["step"] == job["step"]


def test_a_later_jobs_model_is_not_passed_off_as_an_earlier_ones(workers, odd_inputs, tmp_path):
    def train(steps):
        overrides = [f"train.max_steps={steps}", "checkpoint={keep: 1, max_increments: 0}"]
        return workers.submit(odd_inputs.spec, 2, tmp_path / "out", overrides=overrides)

    first, again = train(3), train(3)
    assert manifest_of(export(workers, again, tmp_path / "model"))["step"] == 3
    shutil.rmtree(tmp_path / "out")
    train(3)
    assert "taken the folder over" in refusal(workers, again, tmp_path / "again")
    later = train(5)
    assert "taken the folder over" in refusal(workers, first, tmp_path / "first")
    assert manifest_of(export(workers, later, tmp_path / "model"))["job_id"] == later["id"]


def test_damage_is_named_and_a_former_export_stays(workers, odd_inputs, tmp_path):
    job = workers.submit(odd_inputs.spec, 2, tmp_path / "out")
    model = export(workers, job, tmp_path / "model")
    part = min((tmp_path / "out" / "checkpoints" / "step-3").glob("*.safetensors"))
    flip_a_bit(part)
    assert part.name in refusal(workers, job, model, "--table-dtype=int8")
    assert files_of(model) == files_of(own_export(job))

    shutil.rmtree(tmp_path / "out" / "checkpoints")
    flip_a_bit(own_export(job) / "model.safetensors")
    assert "model.safetensors: it does not match" in refusal(workers, job, model)


def test_requests_that_cannot_be_met(workers, odd_job, odd_inputs, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    assert "notes.txt" in refusal(workers, odd_job, tmp_path / "mine", code=2)
    assert files_of(tmp_path / "mine") == {"notes.txt": b"keep"}
    assert "int4" in refusal(workers, odd_job, tmp_path / "x", "--table-dtype=int3", code=2)
    assert "j0" in refusal(workers, {"id": "j0"}, tmp_path / "x")
    queued = workers.submit(odd_inputs.spec, 64, wait=False)
    assert "nothing to export" in refusal(workers, queued, tmp_path / "x")
    workers.cancel(queued["id"])


@pytest.mark.parametrize(
    ("table_dtype", "unpack", "steps"),
    [("int8", "embedding_bag_byte_unpack", 255), ("int4", "embedding_bag_4bit_unpack", 15)],
)
def test_pytorch_reads_quantized_tables(
    workers, odd_job, odd_inputs, tmp_path, table_dtype, unpack, steps
):
    model = export(workers, odd_job, tmp_path / "model", f"--table-dtype={table_dtype}")
    exact = load_file(own_export(odd_job) / "model.safetensors")
    weights = load_file(model / "model.safetensors")
    for table in ODD_WIDTH.tables:
        values = getattr(torch.ops.quantized, unpack)(weights[table.key])[:, : ODD_WIDTH.dim]
        ranges = exact[table.key].amax(1, keepdim=True) - exact[table.key].amin(1, keepdim=True)
        # An fp16 scale and bias make a step up to 0.2% longer.
        assert ((values - exact[table.key]).abs() <= 0.501 * ranges / steps).all()
        weights[table.key] = values

    scores = predict(model, odd_inputs.spec["data"]["train"][0], to=tmp_path / "scores.csv")
    expected = Trainer(ODD_WIDTH, weights, torch.float64).logits(odd_inputs.samples).sigmoid()
    torch.testing.assert_close(scores, expected.detach(), rtol=0, atol=1e-6)

    spec = odd_inputs.spec | {"init": {"weights": model / "model.safetensors"}, "optimizer": FROZEN}
    loaded = load_file(own_export(workers.submit(spec, 2)) / "model.safetensors")
    torch.testing.assert_close(loaded, weights, rtol=0, atol=1e-7)


def test_fp16_tables_are_rounded_as_pytorch_rounds_them(workers, odd_job, tmp_path):
    model = export(workers, odd_job, tmp_path / "model", "--table-dtype=fp16")
    expected = load_file(own_export(odd_job) / "model.safetensors")
    expected |= {table.key: expected[table.key].half() for table in ODD_WIDTH.tables}
    torch.testing.assert_close(load_file(model / "model.safetensors"), expected, rtol=0, atol=0)


def test_a_job_whose_tables_overflow_fp16_fails_and_can_still_be_exported(
    workers, odd_inputs, tmp_path
):
    table = ODD_WIDTH.tables[1]
    weights = {name: tensor.clone() for name, tensor in odd_inputs.initial.items()}
    weights[table.key][5, 0] = 1e5
    save_file(weights, tmp_path / "large.safetensors")
    init = {"weights": tmp_path / "large.safetensors"}
    spec = odd_inputs.spec | {"init": init, "optimizer": FROZEN, "export": {"table_dtype": "fp16"}}
    job = workers.submit(spec, 2, check=False)
    assert (job["state"], job["restarts"]) == ("FAILED", 0)
    assert (
        f'row 5 of table "{table.name}" holds 100000, which is too large for fp16' in job["error"]
    )
    assert not own_export(job).exists()
    model = export(workers, job, tmp_path / "model", "--table-dtype=as_trained")
    torch.testing.assert_close(load_file(model / "model.safetensors"), weights, rtol=0, atol=0)


def fields(message):
    """A Protobuf message's fields by number, each as it is on the wire."""

    def varint():
        nonlocal place
        value = shift = 0
        while True:
            byte, place = message[place], place + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    found, place = {}, 0
    while place < len(message):
        number, kind = divmod(varint(), 8)
        if kind == 0:
            found[number] = varint()
            continue
        size = 8 if kind == 1 else varint()
        found[number], place = message[place : place + size], place + size
    return found


def test_16_mb_reach_a_client_with_grpcs_defaults(workers, small_job):
    job = workers.submit(one_table(small_job, rows=250_000, dim=16), 2)
    request = b"\x0a" + bytes([len(job["id"])]) + job["id"].encode()
    files = {}
    with grpc.insecure_channel(workers.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for response in channel.unary_stream("/tessera.v1.ExportService/ExportJob")(request):
            if chunk := fields(fields(response).get(3, b"")):
                assert int.from_bytes(chunk[5], "little") == xxh3(chunk[4])
                files[chunk[1].decode()] = files.get(chunk[1].decode(), b"") + chunk[4]
    assert len(files["model.safetensors"]) > 16_000_000
    assert files == files_of(own_export(job))


def test_no_process_holds_a_whole_table(small_job, tmp_path):
    table_bytes = 256 << 20
    rows = tmp_path / "rows.csv"
    rows.write_text("dense_0,sparse_0\n1,a\n2,b\n")

    def peaks(cluster, table_rows):
        job = cluster.submit(one_table(small_job, table_rows, dim=64), 2)
        model, scores = tmp_path / "model", tmp_path / "scores.csv"
        client = peak_bytes("export", job["id"], "--to", model, "--coordinator", cluster.address)
        assert tessera("inspect", model, "--verify").returncode == 0
        return {
            "client": client,
            "coordinator": peak_bytes_so_far(cluster.server.pid),
            "predict": peak_bytes("predict", model, rows, "--to", scores, "--device=cpu"),
            "rank 0": peak_bytes_so_far(job["workers"][0]["pid"]) - table_rows * 64 * 4 // 2,
        }

    with Cluster() as cluster:
        cluster.add_launcher(2)
        small, large = peaks(cluster, 100), peaks(cluster, table_bytes // (64 * 4))
    shutil.rmtree(tmp_path / "model")
    growth = {name: large[name] - small[name] for name in large}
    assert max(growth.values()) < table_bytes / 4, growth
