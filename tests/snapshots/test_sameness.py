import pytest

from pipeline.results.software import CaseDefinition, Reads, Snapshot, Software
from pipeline.snapshots import FileChange, has_same_file, record, runs_the_same, same_software

PLAIN = Reads(files=["bench.py", "model.yaml"])
EARLIER = Software(python="3.12.1", files=Snapshot(tree="a" * 40), definition=CaseDefinition(workload="bench.py:f"))
TONIGHT = EARLIER.but(files=Snapshot(tree="b" * 40, commit="c" * 40))


@pytest.mark.parametrize(
    ("reads", "path", "hashes", "is_the_same"),
    [
        (PLAIN, "README.md", "12", True),
        (PLAIN, "model.yaml", "12", False),
        (PLAIN, "override.yaml", ("", "2"), False),
        (PLAIN, "override.yaml", ("1", ""), False),
        (PLAIN, "tool.sh", "11", False),
        (PLAIN.but(native_code=True), "vocabulary.txt", "12", False),
        (PLAIN.but(native_code=True), "other.py", "12", True),
        (PLAIN.but(unwatched=True), "other.py", "12", False),
        (None, "README.md", "12", False),
    ],
)
def test_only_a_file_that_is_provably_never_read_may_differ(reads, path, hashes, is_the_same):
    change = FileChange(path=path, before=hashes[0], after=hashes[1])
    assert runs_the_same(EARLIER.but(reads=reads), TONIGHT, [change]) is is_the_same


@pytest.mark.parametrize(
    "change",
    [
        {"python": "3.12.2"},
        {"packages": {"torch": "2"}},
        {"image": "sha256:1"},
        {"revision": "abc"},
        {"variables": {"N": "1"}},
        {"definition": CaseDefinition(workload="bench.py:f", items=2)},
        {"files": Snapshot(tree="a" * 40, suite_folder="perf")},
    ],
)
def test_any_other_difference_counts(change):
    assert runs_the_same(EARLIER, TONIGHT, [])
    assert not runs_the_same(EARLIER, TONIGHT.but(**change), [])


def test_nothing_is_the_same_as_what_was_not_recorded_or_is_not_here():
    assert not same_software(Software(), Software())
    assert not same_software(EARLIER.but(reads=PLAIN), TONIGHT)


def test_files_do_not_matter_to_a_builtin_that_cannot_reach_them():
    builtin = CaseDefinition(workload="torch.train_step", uses_files=False)
    assert same_software(EARLIER.but(definition=builtin), TONIGHT.but(definition=builtin))
    assert not same_software(EARLIER.but(definition=builtin), TONIGHT.but(definition=builtin.but(uses_files=True)))


@pytest.mark.parametrize("folder", [".", "perf"])
def test_a_snapshot_has_the_same_file_only_while_its_bytes_are_the_same(project, folder):
    suite = project.root / folder / "nightbench.toml"
    suite.write_text("# one\n")
    snapshot = record(suite.parent)
    assert has_same_file(snapshot, suite)

    suite.write_text("# two\n")
    assert not has_same_file(snapshot, suite)
    assert not has_same_file(snapshot, suite.rename(suite.with_name("other.toml")))
    assert not has_same_file(snapshot, suite)
