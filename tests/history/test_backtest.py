import numpy as np
import pandas as pd
import pytest

from pipeline import formats
from pipeline.detect.points import turns_of
from pipeline.history.backtest import backtest

TIMES = pd.date_range("2026-01-01 02:00", periods=60, tz="UTC")


def history(case, levels, metric="step_time", unit="ms", launches=1, hardware="H100", times=TIMES):
    random = np.random.default_rng(len(case))
    values = np.repeat(levels, launches) * np.exp(random.normal(0, 0.004, len(levels) * launches))
    columns = {"case": case, "hardware": hardware, "metric": metric, "value": values, "unit": unit}
    return pd.DataFrame({"time": times[: len(levels)].repeat(launches), **columns})


@pytest.fixture
def table():
    return pd.concat(
        [
            history("bert", [10] * 30 + [11] * 15 + [12] * 15),
            history("bert", [10] * 60, hardware="A100"),
            history("gpt", [500] * 20 + [400] * 10 + [500] * 30, "throughput", "items/s", launches=3),
            history("[red]moe", [5] * 25 + [4] * 20, times=TIMES + pd.Timedelta("7min")),
        ]
    )


@pytest.fixture
def replayed(tmp_path):
    def run(table):
        table.to_csv(tmp_path / "nights.csv", index=False)
        return backtest(formats.read(tmp_path / "nights.csv").table)

    return run


def test_the_command_lists_each_report_with_its_night_onset_and_change(table, nightbench, tmp_path):
    table.to_csv(tmp_path / "nights.csv", index=False)
    reply = nightbench("backtest", "nights.csv", "--json")
    assert reply.status == 0
    found = [
        (one["case"], one["metric"], pd.Timestamp(one["reported_at"]), pd.Timestamp(one["onset"]), one["change"])
        for one in reply.json["regressions"]
    ]
    assert found == [
        ("gpt", "throughput", TIMES[22], TIMES[20], pytest.approx(-0.2, abs=0.01)),
        ("bert", "step_time", TIMES[32], TIMES[30], pytest.approx(0.1, abs=0.01)),
        ("bert", "step_time", TIMES[47], TIMES[45], pytest.approx(0.2, abs=0.01)),
    ]
    shown = nightbench("backtest", "nights.csv", "--min-change", "15%").out
    assert "[red]moe" in shown and "recovered" in shown and "2 regressions in 4 series" in shown


def test_cases_with_times_of_their_own_share_turns_and_are_still_judged_apart(replayed):
    levels = [10, 10.1, 9.8, 10.2] * 8 + [10.6] * 28
    cases = [history("c" * n, levels, launches=3, times=TIMES + pd.Timedelta(n, "s")) for n in range(1, 9)]
    together = replayed(pd.concat(cases))
    assert together.nights == 60 and together.regressions
    assert set(together.regressions) == {report for case in cases for report in replayed(case).regressions}

    series, nights = np.divmod(np.arange(600), 60)
    assert len(turns_of(series, 100 * nights + series, np.ones(600, bool))) == 60


def test_the_order_of_rows_does_not_matter(table, replayed):
    assert replayed(table.sample(frac=1, random_state=0)) == replayed(table)


@pytest.mark.parametrize("last", [10, 21, 22, 32, 46])
def test_reports_do_not_depend_on_later_nights(table, replayed, last):
    known = [report for report in replayed(table).regressions if report.reported_at <= TIMES[last]]
    assert replayed(table[table["time"] <= TIMES[last]]).regressions == known


def test_a_metric_keeps_its_floor(replayed):
    small, large = (history("bert", [size] * 20 + [size * 1.5] * 9, "setup_time", "s") for size in (1, 10))
    assert (len(replayed(small).regressions), len(replayed(large).regressions)) == (0, 1)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("case,metric,value,unit\nbert,step_time,1,ms\n", [], "time"),
        ("time,case,metric,value,unit\n2026-01-01,bert,step_time,1,ms\n", ["--min-change", "200%"], "--min-change"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(nightbench, tmp_path, text, options, cause):
    (tmp_path / "nights.csv").write_text(text)
    reply = nightbench("backtest", "nights.csv", *options)
    assert reply.status == 2 and cause in reply.err
