"""Which columns of a table are settings, which are measurements, and which are asked about."""

import pytest

from pipeline.errors import InputError
from pipeline.formats import NeedsOption


def nightly(header, *rows, nights=4):
    """The same rows on each night, each with a time of its own. "{night}" in a row stands for the night's number."""
    lines = [
        f"2026-01-0{night} 02:{minute:02},{row.format(night=night)}\n"
        for night in range(1, nights + 1)
        for minute, row in enumerate(rows)
    ]
    return f"time,{header}\n" + "".join(lines)


def cases(readings):
    return list(readings.table["case"].unique())


@pytest.mark.parametrize("column", ["input_len", "M", "n_ctx", "tp", "ubatch", "hidden", "Batch Size"])
@pytest.mark.parametrize("only_shown", [False, True])
def test_a_well_known_setting_makes_cases(read, column, only_shown):
    text = nightly(f"model,{column},latency_ms", "net,2,1.{night}", "net,8,4.{night}")
    readings = read(text, units={column: "shown"} if only_shown else {})
    assert cases(readings) == [f"net[{column.lower()}=2]", f"net[{column.lower()}=8]"]


def test_text_makes_cases_and_names_the_hardware(read):
    text = nightly("kernel_name,mode,gpu_name,latency_ms", "rope,fwd,A,1.5", "rope,bwd,A,2.5", "norm,fwd,B,3.5")
    assert read(text).table[["case", "hardware"]].drop_duplicates().values.tolist() == [
        ["rope[mode=fwd]", "A"],
        ["rope[mode=bwd]", "A"],
        ["norm", "B"],
    ]


@pytest.mark.parametrize(
    ("column", "first", "second"), [("tiles", 2, 3), ("keep", 0.1, 0.5), ("size_mb", 0.5, 64), ("qps", 1, 8)]
)
@pytest.mark.parametrize("hints", [{}, {"higher_is_better": True}, {"unit": "ms"}])
def test_an_unclear_column_is_asked_about_and_each_answer_settles_it(read, column, first, second, hints):
    text = nightly(f"{column},latency_ms", f"{first},1.{{night}}", f"{second},4.{{night}}")
    with pytest.raises(NeedsOption) as refusal:
        read(text, **hints)
    assert refusal.value.options == [("setting", column), ("value", column)]
    assert "--" not in refusal.value.problem
    assert len(cases(read(text, settings=(column,), **hints))) == 2
    assert read(text, values=(column,), higher_is_better=True).table["metric"].nunique() == 2


def test_a_setting_that_changed_one_night_is_not_taken_for_a_measurement(read):
    text = "date,tiles,latency_ms\n" + "".join(f"2026-01-0{day},{2 if day < 4 else 8},5.{day}\n" for day in range(1, 7))
    with pytest.raises(NeedsOption, match="'tiles' may be a setting"):
        read(text, higher_is_better=True)


@pytest.mark.parametrize("column", ["torch_version", "host", "notes", "run_id", "seed"])
def test_what_changes_along_a_history_does_not_split_it(read, column):
    assert cases(read(nightly(f"{column},latency_ms", "v{night},5.5"), "net.csv")) == ["net"]


def test_a_release_number_is_context_under_any_header(read):
    assert cases(read(nightly("tag,latency_ms", "v1.{night}.0,5.5"), "net.csv")) == ["net"]


def test_versions_measured_side_by_side_are_cases(read):
    text = nightly("version,latency_ms", "1.0,5.5", "2.0,3.5")
    assert cases(read(text, "net.csv")) == ["net[version=1.0]", "net[version=2.0]"]


def test_a_text_that_never_comes_back_is_asked_about(read):
    text = nightly("what,latency_ms", "change {night},5.5")
    with pytest.raises(NeedsOption, match="--ignore what"):
        read(text)
    assert cases(read(text, "net.csv", ignored=("what",))) == ["net"]


def test_a_table_needs_no_header_that_we_know(read):
    table = read("engine,pace\nalpha,119.5\nbeta,164.2\n", "short.csv", units={"pace": "tokens/s"}).table
    assert table[["case", "value"]].values.tolist() == [["short[engine=alpha]", 119.5], ["short[engine=beta]", 164.2]]


def test_a_column_called_time_may_hold_durations(read):
    assert list(read("name,time\nsort,530\nmerge,41000\n", unit="ms").table["value"]) == [0.53, 41]


def test_value_names_the_one_measurement_of_a_long_table(read):
    text = nightly("metric_name,metric_unit,x_value,y_50,y_80", "speed,ms,8,1.5,1.7", "memory,MB,8,64.5,64.5", nights=1)
    assert read(text, values=("y_50",)).table[["metric", "value"]].values.tolist() == [
        ["speed", 0.0015],
        ["memory", 64.5e6],
    ]
    with pytest.raises(InputError, match="did you mean 'y_50'"):
        read(text, values=("y50",))


def test_spreads_and_error_rows_are_not_judged(read):
    readings = read("name,mean_ms,std_ms,error\na,5.5,0.1,\nb,0.2,0.1,out of memory\n")
    assert readings.table[["case", "metric"]].values.tolist() == [["a", "mean"], ["a", "std"]]
    assert list(readings.table["better"]) == ["lower", None]
    assert set(readings.rejected["reason"]) == {"its error is out of memory"}
