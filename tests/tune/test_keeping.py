"""What a tuning leaves for later ones: its trials, its journal and its folder. Nothing is launched."""

import json
import os

import pytest

from pipeline import paths
from pipeline.results import Hardware, Result
from pipeline.suite import Case
from pipeline.tune import Trial, Tuning, earlier_trials, folder
from pipeline.tune.journal import Journal, interrupted
from pipeline.tune.session import TuneRequest, tune

WORKERS = [1, 2, 3, 4, 16]
SECRET = "hunter2-hunter2"


@pytest.fixture
def case(tmp_path):
    return Case(name="mine", workload="bench.py:train", root=tmp_path, params={"workers": 1}, tune={"workers": WORKERS})


def measured():
    trials = [Trial(params={"workers": n}, step_time=1 / n, throughput=n) for n in WORKERS]
    return Tuning(case="mine", trials=trials, default={"workers": 1}, best={"workers": 16}, reason="It won.")


def predicted_best(case, *tunings):
    return tune(TuneRequest(case=case, mode="costmodel", history=earlier_trials(tunings, case.params))).best


def write_journal(request, tuning):
    journal = Journal(request)
    with journal.lock:
        journal.write(tuning)


@pytest.mark.parametrize(
    "starved",
    [
        {"trials": [Trial(params={"workers": n}, state="timed_out") for n in (1, 16)]},
        {"trials": [Trial(params={}, state="timed_out")], "hardware": Hardware(model="never found out")},
    ],
)
def test_a_tuning_that_had_no_time_does_not_displace_what_was_measured(case, starved):
    assert predicted_best(case, measured(), Tuning(case="mine", **starved)) == {"workers": 16}


def test_a_setting_that_has_begun_to_hang_is_no_longer_predicted_to_win(case):
    earlier = measured()
    later = Tuning(case="mine", trials=[Trial(params={"workers": 16}, state="timed_out", hung=True)])
    assert predicted_best(case, earlier, later) == {"workers": 4}


def test_a_journal_is_resumed_only_by_the_request_that_wrote_it(case, tmp_path):
    request = TuneRequest(id="manual-1", case=case, good=Result(case="mine"))
    begun = measured().but(id=request.id, reason="")
    write_journal(request, begun)
    sent_to_a_worker = TuneRequest.model_validate_json(request.but(budget=5.0).model_dump_json())
    assert Journal(sent_to_a_worker).read() == begun
    assert interrupted(request.but(id="manual-2"), "manual-") == "manual-1"

    others = [
        request.but(good=Result(case="mine")),  # the same incident number, in a new database
        request.but(current={"workers": 2}),
        request.but(case=case.model_copy(update={"root": tmp_path / "another suite"})),
        request.but(case=case.model_copy(update={"workload": "bench.py:other"})),
    ]
    for other in others:
        assert Journal(other).read() is None and interrupted(other, "manual-") is None


def test_a_journal_that_has_ended_is_not_handed_out(case):
    request = TuneRequest(id="incident-1", case=case)
    write_journal(request, measured())
    assert Journal(request).read() is None


@pytest.mark.parametrize("damage", [b"", b'{"id": "man', b"\0\xff" * 9])
def test_a_damaged_file_is_named_and_stops_nothing(case, tmp_path, caplog, damage):
    request = TuneRequest(id="manual-1", case=case)
    write_journal(request, measured().but(reason=""))
    [journal] = paths.home().glob("artifacts/*/journal*.json")
    journal.write_bytes(damage)
    assert Journal(request).read() is None and str(journal) in caplog.text

    folder.write_tuning(tmp_path, measured())
    (tmp_path / "tuning-cut.json").write_bytes(damage)
    assert len(folder.read_tunings(tmp_path, case)) == 1 and "tuning-cut.json" in caplog.text


def test_a_file_that_cannot_be_put_on_disk_leaves_the_old_one(case, tmp_path, monkeypatch):
    request, first = TuneRequest(case=case), measured().but(reason="")
    write_journal(request, first)
    folder.write_tuning(tmp_path, first)

    def disk_fails(descriptor):
        raise OSError("the disk failed")

    monkeypatch.setattr(os, "fsync", disk_fails)
    second = first.but(best={"workers": 2})
    for write in (lambda: write_journal(request, second), lambda: folder.write_tuning(tmp_path, second)):
        with pytest.raises(OSError, match="the disk failed"):
            write()
    assert Journal(request).read() == first
    assert json.loads((tmp_path / "best.json").read_text()) == {"workers": 16}


def test_the_folders_best_setting_must_be_beaten_while_the_knobs_allow_it(case):
    assert folder.present_setting([measured()], case) == {"workers": 16}
    assert folder.present_setting([measured()], case.model_copy(update={"tune": {"workers": [1, 2]}})) == {}


def test_a_secret_reaches_no_tuning_or_journal_and_a_new_one_keeps_the_history(case):
    earlier = measured().but(params={"api_key": "the-old-one"})
    case = case.model_copy(update={"params": {"workers": 1, "api_key": SECRET}})
    request = TuneRequest(case=case, mode="costmodel", history=earlier_trials([earlier], case.params))
    tuning = tune(request)
    assert tuning.best == {"workers": 16} and SECRET not in tuning.model_dump_json()

    crashed = Trial(params={"workers": 2}, state="crashed", reason=f"no answer from https://host/data?token={SECRET}")
    write_journal(request, Tuning(case="mine", params=case.params, trials=[crashed]))
    assert Journal(request).read().trials[0].reason.endswith("token=***")
    assert SECRET not in Journal(request).read().model_dump_json()


def test_a_knob_that_holds_a_secret_is_refused_by_name(case):
    urls = [f"postgresql://me:{SECRET}@{host}/data" for host in ("near", "far")]
    tuning = tune(TuneRequest(case=case.model_copy(update={"tune": {"source": urls}})))
    assert "the knob source holds a secret" in tuning.reason and SECRET not in tuning.model_dump_json()
