"""Who hears of an incident, and how often."""

from pipeline.history import revising
from pipeline.incidents import judging, lifecycle
from pipeline.stages import notifying
from pipeline.store import runs
from tests.nights import told


def test_a_case_that_joins_an_incident_late_tells_its_own_targets_alone(team, monkeypatch):
    heard = []
    monkeypatch.setattr(notifying, "_send", lambda url, message: heard.append((url, message.title)))
    team.write("a", top='notify = "json://all"\n[cases.b]\nworkload = "bench.py:train"\nnotify = "json://own"')
    team.night()
    team.pair_noise, team.most_pairs = 0.02, 6
    assert team.after({"a": 1.5, "b": 1.04}).incidents[0].cases == ["a"]
    team.most_pairs = 40
    assert team.night().incidents[0].cases == ["a", "b"]
    team.night()
    assert [(url, title) for url, title in heard if "incident" in title] == [
        ("json://all", "nightbench: incident 1 opened"),
        ("json://own", "nightbench: incident 1 holds more cases"),
    ]


def test_whoever_heard_that_an_incident_was_withdrawn_hears_that_it_is_open_again(team, db):
    team.night()
    bad = team.after(1.08)
    for _ in range(2):
        runs.exclude(db, bad.run, "ops", None)
        judging.remember(db, [], judging.judge(db, [], everything=True))
        lifecycle.reconcile(db)  # aloud, as a night does
        revising.exclude(bad.run, None, None)
    assert told(db) == ["incident 1 opened", *["incident 1 was withdrawn", "incident 1 is open again"] * 2]
    assert db.column("SELECT count(*) FROM message WHERE NOT addressed") == [4]


def test_losses_with_no_culprit_open_with_one_message_and_recover_with_one(team, db):
    team.write("a", "b", "c")
    team.night()
    team.culprits = dict.fromkeys("abc")
    assert len(team.after(1.2).incidents) == 3
    team.night()
    team.after()
    assert told(db) == ["3 incidents opened", "3 incidents recovered"]
    body = db.column("SELECT body FROM message ORDER BY created_at")[0]
    assert all(f"{name} became 20." in body or f"{name} became 19." in body for name in "abc")
