"""Shapes in which tools and READMEs publish their results. The names and numbers are made up."""

from datetime import UTC, datetime

import pytest

from pipeline.errors import InputError
from pipeline.formats import Hints, NeedsOption
from pipeline.formats.identity import Identity, StoredSeries, name_cases
from pipeline.formats.refusals import UnknownFormat
from pipeline.formats.source import HEAD_BYTES
from pipeline.history import import_files


def series(readings):
    return {(row.case, row.metric): (row.value, row.unit, row.better) for row in readings.table.itertuples()}


def cases(readings):
    return list(readings.table["case"].unique())


def test_every_table_of_a_csv_is_read_and_a_minimum_is_no_rate(read):
    text = "Metric,avg,min\nWait (ms),500,250\nPrompt Length (tokens),90.5,80\n\nMetric,Value\nRate (req/s),4\n"
    assert series(read(text, "f.csv")) == {
        ("f", "Wait (ms)/avg"): (0.5, "s", "lower"),
        ("f", "Wait (ms)/minimum"): (0.25, "s", "lower"),
        ("f", "Prompt Length (tokens)/avg"): (90.5, "", None),
        ("f", "Prompt Length (tokens)/minimum"): (80, "", None),
        ("f", "Rate"): (4, "requests/s", "higher"),
    }


def test_a_column_named_for_a_unit_is_not_what_its_row_is_divided_by(read):
    assert series(read("metric,ms\ndecode,500\n", "f.csv")) == {("f", "decode/ms"): (0.5, "s", "lower")}


@pytest.mark.parametrize("gap", ["", "\n"])
def test_tables_under_different_headings_are_different_cases(read, gap):
    table = f"| name | ms |\n{gap}|-|-:|\n{gap}| net | {{}} |\n"
    text = f"# GPU\n## Half\n{table.format(1.5)}\nSome text.\n\n## Full\n{table.format(3.5)}"
    readings = read(text)
    assert cases(readings) == ["net[section=GPU / Half]", "net[section=GPU / Full]"]
    assert readings.rejected.empty


@pytest.mark.parametrize("caption", ["<details>\n<summary>{}</summary>\n", "**{}**", "{}:\n```text"])
@pytest.mark.parametrize(("second", "named"), [("Full", ["net[section=Half]", "net[section=Full]"]), ("Half", ["net"])])
def test_captions_tell_tables_apart_as_headings_do(read, caption, second, named):
    table = caption + "\n| name | ms |\n|---|---|\n| net | 1.5 |\n\n"
    assert cases(read(table.format("Half") + table.format(second))) == named


def test_a_column_that_other_settings_imply_is_not_asked_for_its_unit(read):
    with pytest.raises(NeedsOption, match="--setting steps"):
        read("n_cached,steps,time_ms\n160,32,1.5\n640,32,2.5\n256,128,3.5\n")


def test_headings_do_not_split_a_dated_history(read):
    table = "## Week {0}\n| date | name | ms |\n|---|---|---|\n| 2026-01-0{0} | net | 1.5 |\na | b | c | d | e | f\n"
    readings = read(table.format(1) + table.format(8))
    assert list(readings.table["case"]) == ["net", "net"]


def test_a_bad_cell_in_a_later_table_is_named_by_its_line(read):
    with pytest.raises(InputError, match="line 6: 'x'"):
        read("name,ms\na,1.5\n\nname,fps,threads\nb,2.5,1\nc,x,1\n")


@pytest.mark.parametrize("cell", ["2.25 ms", "**2.25 ms**", "2 ms"])
def test_a_row_with_units_in_its_cells_is_no_header(read, cell):
    text = f"| Way | Mean | Error |\n|---|---|---|\n| **a** | {cell} | {cell} |\n| b | 500 ms | 4 ms |\n"
    found = series(read(text, "f.md"))
    assert found["f[way=b]", "mean"] == (0.5, "s", "lower")
    assert found["f[way=a]", "error"][2] is None


@pytest.mark.parametrize(("total", "kept"), [("7.0", ["a", "b"]), ("9.5", ["a", "b", "Total"])])
def test_a_full_row_of_totals_is_left_out_if_it_is_the_sum(read, total, kept):
    assert cases(read(f"name,time_ms\na,2.5\nb,4.5\nTotal,{total}\n")) == kept


@pytest.mark.parametrize(
    ("header", "written", "named"),
    [("n", "1,024", "1024"), ("n", "1024.000000", "1024"), ("n", "1.000", "1.000"), ("shape", "128,256", "128,256")],
)
def test_a_whole_setting_is_named_in_one_way(read, header, written, named):
    text = f'name,{header},time_ms\nnet,"{written}",2.5\nnet,1,1.5\n'
    assert cases(read(text)) == [f"net[{header}={named}]", f"net[{header}=1]"]


@pytest.mark.parametrize("written", ["1,024", "1024.000000"])
def test_a_series_stored_under_a_number_as_it_was_written_is_continued(written):
    identities = [Identity("net", "gpu", "time", (("n", size),)) for size in ("1024", "8")]
    stored = [StoredSeries(f"net[n={written}]", "gpu", "time", None)]
    assert [named.case for named in name_cases(identities, stored)] == [f"net[n={written}]", "net[n=8]"]


def test_a_token_of_text_is_no_secret(read):
    text = "name,max_token,latency (ms/token),hf_token\nnet,8,500,abc\nnet,64,250,xyz\n"
    assert series(read(text)) == {
        ("net[max_token=8]", "latency"): (0.5, "s", "lower"),
        ("net[max_token=64]", "latency"): (0.25, "s", "lower"),
    }


@pytest.mark.parametrize(
    ("header", "hints"),
    [
        ("train_step_time", {"higher_is_better": True}),
        ("decode_throughput", {"higher_is_better": False}),
        ("decode_throughput", {"unit": "ms"}),
        ("p99 latency", {"unit": "tokens/s"}),
        ("bandwidth (GB)", {}),
        ("latency (ms)/min", {}),
        ("FLOPs (B)", {}),
    ],
)
def test_a_direction_that_the_name_puts_in_doubt_is_asked_for(read, header, hints):
    with pytest.raises(NeedsOption, match="which way is better"):
        read(f"name,{header}\nnet,2.5\n", **hints)


def test_a_time_may_be_written_as_in_a_file_name(read):
    readings = read("timestamp,time_ms\n2026-04-06_09-49-23,2.5\n")
    assert list(readings.table["time"]) == [datetime(2026, 4, 6, 9, 49, 23, tzinfo=UTC)]


@pytest.mark.parametrize(("label", "one", "other"), [("Max reqeuest concurrency", 4, 8), ("Backend", "sglang", "vllm")])
def test_the_settings_in_sglangs_block_make_cases(read, label, one, other):
    block = "== Serving Benchmark Result ==\n{}:   {}\nSuccessful requests:  9\nMean TTFT (ms):  5.5\n"
    assert len(cases(read(block.format(label, one) + block.format(label, other)))) == 2


@pytest.mark.parametrize(
    ("second_speed", "named"), [(128, ["f[items_per_step=16]", "f[items_per_step=64]"]), (32.2, ["f"])]
)
def test_paddle_runs_of_different_batch_sizes_are_cases_though_no_line_says_so(read, second_speed, named):
    run = "[Iter: 1/9] batch_cost: 0.5s, ips: {0} images/s\n[Iter: 2/9] batch_cost: 0.5s, ips: {0} images/s\n"
    assert cases(read(run.format(32) + run.format(second_speed), "f.log")) == named


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_several_tables_may_be_saved_with_a_byte_order_mark_and_any_line_end(read, line_end):
    text = "| name | ms |\n|---|---|\n| a | 1.5 |\nx | y | z | w | v\n\n| name | fps |\n|---|---|\n| b | 2.5 |\n"
    assert series(read("\ufeff" + text.replace("\n", line_end))) == series(read(text))
    assert cases(read(text)) == ["a", "b"]


def test_dllogger_lines_in_a_layout_of_their_own_point_to_a_pattern(read):
    line = "DLL 2026-01-02 10:00:0{0}.5 - iter {0}/9 | loss 3.25 | 1{0}00.25 items/s | took 0.5 s\n"
    with pytest.raises(UnknownFormat, match="--pattern"):
        read(line.format(1) + line.format(2))


def test_a_folder_stands_for_its_csv_files_if_it_has_no_json(tmp_path):
    for precision in ("half", "full"):
        (tmp_path / precision).mkdir()
        (tmp_path / precision / "out.csv").write_text("time_ms,fps\n2.5,400.5\n")
    files = import_files.read([tmp_path], Hints())
    assert [cases(readings) for readings in files.readings] == [["out[folder=full]"], ["out[folder=half]"]]


@pytest.mark.parametrize(
    ("title", "header", "row"),
    [("## {}\n", "| name | ms |\n|---|---|\n", "| {} | 1.5 |\n"), ("{}\n", "name,ms\n", "{},1.5\n")],
)
def test_a_table_far_down_a_file_is_not_merged_with_the_one_above(read, title, header, row):
    rows = "".join(row.format(f"{'kernel' * 50}{number}") for number in range(250))
    assert len(rows) > HEAD_BYTES
    readings = read("\n".join(title.format(precision) + header + rows for precision in ("FP32", "FP16")))
    assert len(cases(readings)) == 500


@pytest.mark.parametrize(
    "line", ["[Iter: {0}/99] ips: {1} images/s", "DLL 2026-01-02 03:04:05.6 - Step {0} ips : {1} images/s"]
)
def test_a_command_gets_each_step_of_a_log_so_that_stalls_count(read, line):
    log = "\n".join(line.format(step, 2 if step % 10 == 5 else 100) for step in range(20))
    assert list(read(log).table["value"]) == [100]
    assert sorted(read(log, case="train", one_case=True).table["value"]) == [2] * 2 + [100] * 16
