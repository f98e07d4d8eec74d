"""Secrets and source text, on their way into the store and out of it."""

from pipeline.history import import_files, importing
from pipeline.results import Software
from pipeline.stages import loading, planning, validation
from pipeline.store import connect, transfer
from pipeline.store.old_secrets import masked_case_names
from pipeline.suite import load_suite

SOFTWARE = Software(python="3.11", sources={"config.py": "KEY = 'written-in-source'", "bench.py": "SIZE = 1"})


def test_an_export_holds_no_source_text_and_invents_no_edit(nights, db, new_database, monkeypatch, tmp_path):
    nights.run(software=SOFTWARE)
    with (tmp_path / "all.jsonl").open("wb") as file:
        transfer.write_lines(db, file)
    assert "written-in-source" not in (tmp_path / "all.jsonl").read_text()

    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    importing.store(import_files.Files(exports=[tmp_path / "all.jsonl"]), nights.suite)

    def good_software_of_a_slow_night(software):
        plan = planning.plan(nights.suite, nights.suite.cases)
        loading.load([nights.result(plan.run, "a", 0.2, software=software)])
        [suspect] = validation.find_suspects(nights.suite, plan.run)
        return suspect.good.software

    edited = SOFTWARE.but(sources=SOFTWARE.sources | {"bench.py": "SIZE = 2"})
    assert good_software_of_a_slow_night(edited) == Software()  # a digest is never run as code
    with connect() as other:
        assert other.column("SELECT name FROM environment_changes") == ["bench.py"]


def test_the_next_night_takes_source_text_out_of_the_store(nights, db):
    nights.run(software=SOFTWARE)
    [job] = planning.plan(nights.suite, nights.suite.cases).jobs
    assert job.baselines[0].software.files.modules == ["bench.py", "config.py"]
    assert "written-in-source" not in str(db.rows("SELECT * FROM software")) + job.model_dump_json()


def test_old_names_are_masked_as_the_suite_masks_them(tmp_path):
    keys = ["zebra-secret", "apple-secret"]
    (tmp_path / "suite.toml").write_text(f'[cases.a]\nworkload = "b.py:f"\nmatrix = {{ api_key = {keys}, n = [1, 2] }}')
    old = [f"a[api_key={key},n={n}]" for key in keys for n in (1, 2)]
    assert list(masked_case_names(old).values()) == [case.name for case in load_suite(tmp_path / "suite.toml").cases]


def test_the_upgrade_joins_the_series_of_a_secret_that_was_replaced(nights, db):
    for version in (1, 2):
        nights.run(params={"api_key": version})
    db.execute(
        """
        UPDATE series SET params = jsonb_build_object('api_key', 'stored-key-' || (params ->> 'api_key'));
        UPDATE outcome SET reason = 'the server refused stored-key-1';
        INSERT INTO pending_upgrade VALUES ('mask secrets')
        """
    )
    assert nights.run(0.2, params={"api_key": "a-third-key"}).status == 1
    assert db.column("SELECT count(*) FROM history WHERE metric = 'step_time' GROUP BY series") == [3]
    assert "stored-key" not in str(db.rows("SELECT * FROM latest") + db.rows("SELECT * FROM verdicts"))
