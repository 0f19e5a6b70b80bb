"""Between full checkpoints only changed rows are written, in short chains that retention keeps."""

from dataclasses import replace

import pytest

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import KEEP_ALL, assert_same_tensors, checkpoints, train_to
from tests.reference import cases
from tests.reference.job import Feature, Table
from tests.reference.parity import changed, write_inputs

ROWS = 20_000
TABLES = [Table(name, ROWS, name) for name in ("row_wise", "column_wise", "table_wise")]
JOB = cases.job_of(*(Feature(table.name, table) for table in TABLES), sparse="adam", dense="adam")


def named_rows(inputs, table, first_step, last_step):
    """The rows that these steps, counted from 1, name."""
    batches = list(inputs.samples.batches(JOB.batch_size, last_step))[first_step - 1 :]
    return {row for batch in batches for row in batch.bags[table.name].ids.tolist()}


def stored_rows(checkpoint, table):
    return {row for piece in checkpoint.pieces(table.key) for row in piece.rows.tolist()}


def size(checkpoint):
    return sum(file.stat().st_size for file in checkpoint.path.iterdir())


def bases(out):
    return {step: each.base and each.base.step for step, each in checkpoints(out).items()}


@pytest.mark.parametrize("snapshot_bytes", [0, 1 << 30], ids=["streamed", "snapshot"])
def test_an_increment_holds_just_the_rows_since_its_base(pool, tmp_path, snapshot_bytes):
    inputs = write_inputs(JOB, tmp_path)
    periodic = {"every_steps": 3, "keep": KEEP_ALL, "snapshot_bytes": snapshot_bytes}
    output = train_to(pool, inputs.spec, 9, 3, tmp_path / "increments", checkpoint=periodic)
    saved = checkpoints(output.folder)
    assert bases(output.folder) == {3: None, 6: 3, 9: 6}
    for table in TABLES:
        assert stored_rows(saved[3], table) == set(range(ROWS))
        assert stored_rows(saved[6], table) == named_rows(inputs, table, 4, 6)
        assert stored_rows(saved[9], table) == named_rows(inputs, table, 7, 9)
    assert size(saved[9]) < 0.03 * size(saved[3])
    assert int(output.job["checkpoints"]["latest"]["base_step"]) == 6

    full = Checkpoint(train_to(pool, inputs.spec, 9, 3, tmp_path / "full").folder)
    assert full.base is None
    assert_same_tensors(saved[9], full)


def test_an_increment_holds_the_rows_that_a_sync_changed(pool, tmp_path):
    """Syncs follow steps 1 and 6. The second changes rows that only steps 2 to 4 named."""
    inputs = write_inputs(cases.replicated(JOB, 5), tmp_path)
    periodic = {"every_steps": 4, "keep": KEEP_ALL}
    output = train_to(pool, inputs.spec, 8, 4, tmp_path / "increments", checkpoint=periodic)
    last = Checkpoint(output.folder)
    assert bases(output.folder) == {4: None, 8: 4}
    for table in TABLES:
        assert stored_rows(last, table) == named_rows(inputs, table, 2, 8)
    assert_same_tensors(last, Checkpoint(train_to(pool, inputs.spec, 8, 4, tmp_path).folder))


def test_replicas_share_the_rows_in_which_they_agree(pool, tmp_path):
    spec = write_inputs(JOB, tmp_path).spec
    parallel = {"replicas": 4, "sync_interval_batches": 5}
    alone = train_to(pool, spec, 4, 1, tmp_path / "alone")
    four = train_to(pool, spec, 4, 4, tmp_path / "four", parallel=parallel)
    assert size(Checkpoint(four.folder)) < 1.1 * size(Checkpoint(alone.folder))


def test_chains_stay_short_and_begin_anew_at_a_resume(pool, tmp_path):
    spec = write_inputs(JOB, tmp_path).spec
    periodic = {"every_steps": 1, "keep": KEEP_ALL, "max_increments": 2}
    for steps in (5, 9):
        output = train_to(pool, spec, steps, 2, tmp_path, checkpoint=periodic)
    assert bases(output.folder) == {
        1: None,
        2: 1,
        3: 2,
        4: None,
        5: 4,
        6: None,
        7: 6,
        8: 7,
        9: None,
    }


def test_a_chain_loads_onto_another_plan_as_a_full_checkpoint_does(pool, tmp_path):
    inputs = write_inputs(JOB, tmp_path)
    moved = cases.resharded(JOB, 4).spec(tmp_path / "train.tsv", inputs.spec["init"]["weights"])
    for name, every_steps in (("chain", 1), ("full", 0)):
        train_to(pool, inputs.spec, 3, 4, tmp_path / name, checkpoint={"every_steps": every_steps})
        train_to(pool, moved, 6, 3, tmp_path / name)
    assert bases(tmp_path / "chain" / "out") == {1: None, 2: 1, 3: 2, 6: None}
    assert_same_tensors(*(Checkpoint(tmp_path / name / "out") for name in ("chain", "full")))


def test_retention_spares_a_checkpoint_that_is_being_read_and_its_base(pool, tmp_path):
    spec = changed(write_inputs(JOB, tmp_path).spec, checkpoint={"keep": 1})
    first = train_to(pool, spec, 2, 2, tmp_path, checkpoint={"every_steps": 1})
    in_use = Checkpoint(first.folder)
    train_to(pool, spec, 4, 2, tmp_path)
    assert list(checkpoints(first.folder)) == [1, 2, 4]
    assert in_use.tensor(TABLES[0].key).equal(first.weights[TABLES[0].key])
    del in_use
    assert list(checkpoints(train_to(pool, spec, 5, 2, tmp_path).folder)) == [5]


@pytest.mark.parametrize(
    ("keep", "max_increments", "steps", "kept"),
    [(1, 2, 6, [4, 5, 6]), (1, 2, 7, [7]), (2, 2, 7, [4, 5, 6, 7]), (3, 0, 7, [5, 6, 7])],
)
def test_retention_keeps_the_newest_and_their_bases(
    pool, tmp_path, keep, max_increments, steps, kept
):
    spec = write_inputs(replace(JOB, dim=4), tmp_path).spec
    periodic = {"every_steps": 1, "keep": keep, "max_increments": max_increments}
    output = train_to(pool, spec, steps, 2, tmp_path, checkpoint=periodic)
    assert sorted(each.name for each in (output.folder / "checkpoints").iterdir()) == [
        f"step-{step}" for step in kept
    ]
    for key, tensor in Checkpoint(output.folder).state_dict().items():
        assert tensor.equal(output.weights[key]), key
