"""What users stored with any released schema opens, whole. Each dump is the one before it, migrated.

After a change to the newest migration, `python -m tests.store.make_dump` writes its dump anew.
"""

from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from pipeline import page_names
from pipeline.history import revising
from pipeline.incidents.verdicts import verdicts
from pipeline.paths import shipped
from pipeline.results import Hardware
from pipeline.store import backup, connect, pages, results
from pipeline.web import create_app

DUMPS = sorted(Path(__file__).with_name("dumps").glob("*.dump"))


def test_every_schema_version_has_a_dump():
    assert [dump.stem for dump in DUMPS] == sorted(path.stem for path in shipped("sql").glob("migrations/*.sql"))


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_an_old_store_opens_whole_and_goes_on(dump, nights, monkeypatch):
    with connect(migrate=False) as db:
        backup.restore(db, dump)
        stored = results.fetch(db, db.column("SELECT id FROM result"))
        assert (len(stored), sum(len(result.launches) for result in stored.values())) == (735, 2940)
        assert db.column("SELECT count(*) FROM history") == [2912]
        assert db.column("SELECT state FROM incidents ORDER BY incident") == ["recovered", "accepted", "open", "open"]
        [tomorrow] = db.column("SELECT max(started_at) + interval '1 day' FROM run")
        client = TestClient(create_app())
        for kind in ("case", "incident", "tuning"):
            assert {client.get(page_names.page(kind, name)).status_code for name in pages.names(db, kind)} == {200}

    revising.exclude("demo-02", "test", None)  # which replays all of it
    assert sum(case.state == "regressed" for case in verdicts("demo-90").cases) == 3
    monkeypatch.setattr("pipeline.stages.planning.now", lambda: tomorrow)
    nights.write('"minicpm.moe[loop]"')
    assert nights.run(0.01, hardware=Hardware(model="Synthetic GPU")).cases[0].state == "regressed"
