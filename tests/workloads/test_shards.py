"""Pre-training on HDF5 shards. `shard_scenarios.write` says what the sequences hold."""

import json
import math

import pytest

from pipeline.faults import Fault
from pipeline.results import same_outputs
from pipeline.workloads.batches import IGNORED
from tests.workloads import stubbed

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # The first one may install a framework.

FRAMEWORKS = ["torch", "paddle"]


@pytest.fixture(scope="module")
def shards(launcher):
    with stubbed.serving(launcher.plan("torch.pretrain").built.python, "shard_scenarios", {}) as client:
        yield client


@pytest.fixture(scope="module")
def folder(shards, tmp_path_factory):
    """Twenty sequences for training, among files that must not be read."""
    folder = tmp_path_factory.mktemp("shards")
    for number, (first, count) in enumerate([(0, 7), (7, 0), (7, 3), (10, 10)]):
        shards.call("write", path=str(folder / f"books_training_{number}.hdf5"), first=first, count=count)
    shards.call("write", path=str(folder / "books_test_0.hdf5"), first=500, count=8)
    (folder / "._books_training_0.hdf5").write_text("left by a copy")
    (folder / "README").write_text("notes")
    return str(folder)


def numbers(batches):
    return [[sequence[0] for sequence in batch["ids"]] for batch in batches]


def test_the_ranks_share_each_step_and_read_every_sequence_once_an_epoch(shards, folder):
    first, second = (shards.call("read", folder=folder, steps=3, rank=rank, data_parallel=2) for rank in (0, 1))
    assert numbers(first) == [[0, 1, 2, 3], [8, 9, 10, 11], [16, 17, 18, 19]]
    assert numbers(second) == [[4, 5, 6, 7], [12, 13, 14, 15], [0, 1, 2, 3]]
    assert first[0]["mean_masked"] == second[0]["mean_masked"] == [(1 + 2 + 3 + 4 + 5 + 6 + 1 + 2) / 8] * 4


def test_a_sequence_keeps_its_labels_and_its_padding(shards, folder):
    [batch] = shards.call("read", folder=folder, steps=1, sequences_read=2 * 20 + 13, batch_size=1)
    assert numbers([batch]) == [[13]]
    assert batch["masked_labels"] == [[IGNORED, 113, 113] + [IGNORED] * 29]
    assert batch["attention_mask"] == [[1] * 29 + [0] * 3]
    assert batch["token_types"] == [[0] * 16 + [1] * 13 + [0] * 3]
    assert batch["next_sentence"] == [1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"tokens": 64}, "has sequences of 64 tokens, and seq_len is 32"),
        ({"changes": {"input_mask": None}}, "has no array of whole numbers named input_mask"),
        ({"changes": {"input_ids": [[0.5] * 32] * 2}}, "has no array of whole numbers named input_ids"),
        ({"changes": {"input_ids": [1, 2]}}, "must have a row for each sequence"),
        ({"changes": {"next_sentence_labels": [0]}}, r"has next_sentence_labels of the shape \[1\], and \[2\] is"),
        ({"changes": {"input_ids": [[5] * 32, [1024] * 32]}}, "has 1024 in input_ids of sequence 1, .* 0 to 1023"),
        ({"changes": {"masked_lm_positions": [[32] * 6] * 2}}, "has 32 in masked_lm_positions of sequence 0"),
        ({"changes": {"masked_lm_ids": [[-1] * 6] * 2}}, "has -1 in masked_lm_ids"),
        ({"changes": {"input_mask": [[1] * 32, [0] * 32]}}, "has nothing but padding in sequence 1"),
    ],
)
def test_a_shard_that_does_not_fit_is_named(shards, tmp_path, fault, message):
    shards.call("write", path=str(tmp_path / "a.hdf5"), first=0, count=8)
    shards.call("write", path=str(tmp_path / "b.hdf5"), first=8, count=2, **fault)
    with pytest.raises(stubbed.RankFailed, match=rf"data: \S+/b\.hdf5 {message}"):
        shards.call("read", folder=str(tmp_path), steps=2)


def test_a_shard_that_was_cut_short_is_named_before_any_is_read(shards, tmp_path):
    for name in ("a.h5", "b.h5"):
        shards.call("write", path=str(tmp_path / name), first=0, count=40)
    (tmp_path / "b.h5").write_bytes((tmp_path / "b.h5").read_bytes()[:2000])
    with pytest.raises(stubbed.RankFailed, match=r"b\.h5 cannot be read as HDF5"):
        shards.call("read", folder=str(tmp_path), steps=0)


def test_a_folder_without_a_batch_is_refused(shards, tmp_path):
    shards.call("write", path=str(tmp_path / "few/a.hdf5"), first=0, count=3)
    for name, message in {"missing": "is not a folder", "": "holds no shard", "few": "holds 3 sequences"}.items():
        with pytest.raises(stubbed.RankFailed, match=message):
            shards.call("read", folder=str(tmp_path / name), steps=1)


@pytest.mark.parametrize(("framework", "more"), [("torch", {"masked_only": True}), ("paddle", {})], ids=FRAMEWORKS)
def test_ranks_and_passes_with_unequal_masks_give_the_outputs_of_one_pass(launcher, folder, framework, more):
    params = {"data": folder, "learning_rate": 0.02}
    whole = launcher.outputs(f"{framework}.pretrain", **params)
    split = launcher.outputs(f"{framework}.pretrain", **params, **more, data_parallel=2, micro_batch=2)
    assert whole[0] == pytest.approx(math.log(1024) + math.log(2), rel=0.02)  # The first loss is that of guessing.
    assert same_outputs(whole, split, 1e-5)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_resumed_run_goes_on_at_the_same_place_in_the_shards(launcher, folder, tmp_path, framework):
    params = {"data": folder, "checkpoint_dir": str(tmp_path), "learning_rate": 0.02}
    whole = launcher.run(f"{framework}.pretrain", steps=7, checkpoint_every=4, **params)
    progress = json.loads((tmp_path / "phase1-step4/progress.json").read_text())
    assert (progress["epoch"], progress["sequences"]) == (1, 32)
    resumed = launcher.run(f"{framework}.pretrain", steps=3, resume=True, **params)
    assert resumed.value("loss") == pytest.approx(whole.value("loss"), rel=1e-6)
    assert resumed.value("data_wait_time") > 0


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_shard_that_proves_damaged_in_a_later_step_fails_the_case_by_name(launcher, shards, tmp_path, framework):
    for name in ("a.hdf5", "b.hdf5"):
        shards.call("write", path=str(tmp_path / name), first=0, count=16)
    shards.call("damage", path=str(tmp_path / "b.hdf5"))
    with pytest.raises(Fault, match=r"data: \S+/b\.hdf5 cannot be read as HDF5"):
        launcher.run(f"{framework}.pretrain", data=str(tmp_path))
