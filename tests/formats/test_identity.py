"""No two distinct configurations ever share a series, in any format, and one configuration is never split."""

import csv
import io
import itertools
import json
import random

import pytest

from pipeline.formats import FORMATS
from pipeline.formats.identity import LONGEST_NAME, Identity, StoredSeries, name_cases
from pipeline.formats.together import named_together, told_apart_by_folder
from pipeline.results import METRICS, Launch, Result
from tests.formats.samples import asv, dllogger, serving_block

# Some of these spell, once joined, what another configuration does.
WORDS = ["a", "b", "a,size=8", "x/a", "y/a", "a]", "村"]
SIZES = [8, 9, 128, 1000, 1024]
PATTERN = r"(?P<mode>\S+) (?P<size>\d+) took (?P<latency_ms>\S+)"


def csv_line(*cells):
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue()


def record(format, word, size, value):
    """One run of the configuration (word, size), which each format records in its own way."""
    serve = {"completed": 4, "total_input_tokens": 4 * size, "output_throughput": value}
    bench = {"name": f"it/{size}", "value": value, "unit": "s"}
    match format:
        case "nightbench":
            launches = [Launch(metrics={"step_time": value})]
            metrics = {"step_time": METRICS["step_time"]}
            return Result(
                case="c", params={"mode": word, "size": size}, metrics=metrics, launches=launches
            ).model_dump_json()
        case "pytest-benchmark":
            benchmarks = [{"name": f"test[{size}]", "stats": {"median": value}}]
            return json.dumps({"machine_info": {"python_implementation": word}, "benchmarks": benchmarks})
        case "google-benchmark":
            benchmarks = [{"name": f"BM/{word}", "real_time": value, "time_unit": "s"}]
            return json.dumps({"context": {"executable": f"./bench{size}"}, "benchmarks": benchmarks})
        case "asv":
            return asv({"time_it": [[value], [[str(size)]]]}, env_name=word)
        case "pytorch":
            benchmark = {"name": "TorchInductor", "mode": word, "extra_info": {"batch_size": size}}
            metric = {"name": "compilation_latency", "benchmark_values": [value]}
            return json.dumps({"benchmark": benchmark, "model": {"name": "bert"}, "metric": metric})
        case "github-action-benchmark":
            return json.dumps({"entries": {word: [{"date": 1700000000000, "benches": [bench]}]}})
        case "sglang":
            return json.dumps(serve | {"tag": word, "total_output_tokens_retokenized": 9})
        case "vllm":
            return json.dumps(serve | {"model_id": word})
        case "dllogger":
            return dllogger(("PARAMETER", {"mode": word, "size": size}), ([], {"throughput": value}))
        case "vllm-console":
            entries = [("Successful requests", 4), ("Total input tokens", 4 * size)]
            block = serving_block(*entries, ("Output token throughput (tok/s)", value))
            return f"Namespace(label={word!r}, num_prompts=4)\n{block}"
        case "moe":
            return f"MiniCPM,mlp,k{WORDS.index(word)},1,1,{size},64,128,8,{value * 1000},eager"
        case "paddle":
            batch = 10 * size + WORDS.index(word)
            return "\n".join(f"step: {step}, avg_samples: {batch}, ips: {value} samples/s" for step in (1, 2))
        case "hf-trainer":
            timed = {"train_runtime": value, "train_samples_per_second": value}
            return json.dumps(timed | {"train_samples": size, "epoch": WORDS.index(word)})
        case "csv":
            return csv_line("mode", "size", "latency_s") + csv_line(word, size, value)
        case "pattern":
            return f"{word} {size} took {value * 1000}"
    raise AssertionError(f"add a record for {format}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", FORMATS)
def test_distinct_configurations_never_share_a_series(read, format, seed):
    chance = random.Random(f"{format} {seed}")
    configurations = chance.sample(list(itertools.product(WORDS, SIZES)), chance.randint(2, 5))
    runs = [record(format, *configuration, number) for number, configuration in enumerate(configurations, 1)]
    hints = {"pattern": PATTERN} if format == "pattern" else {}
    files = [read(run, **hints) for run in runs]
    expected = sorted(value for file in files for value in file.table["value"])

    def check(tables):
        """Each configuration has values of its own, so every series must hold exactly one of them."""
        rows = {(row.case, row.hardware, row.metric, row.value) for table in tables for row in table.itertuples()}
        assert len({row[:3] for row in rows}) == len(rows)
        assert sorted(row[3] for row in rows) == expected

    repeated = "\n".join(chance.sample(runs * 2, 2 * len(runs)))
    check([read(repeated, **hints).table])
    check([read(repeated, case="mine", **hints).table])
    as_a_command = read(repeated, case="mine", one_case=True, **hints).table
    check([as_a_command])
    assert set(as_a_command["case"]) == {"mine"}
    check([file.table for file in named_together(files)])

    stored, tables = [], []
    for file in chance.sample(files * 2, 2 * len(files)):  # one import after another
        [file] = named_together([file], stored)
        tables.append(file.table)
        for case, place in zip(file.table["case"], file.identity_of_row, strict=True):
            identity = file.identities[place]
            stored.append(StoredSeries(case, identity.hardware, identity.metric, identity))
    check(tables)


def identity(name="net", **settings):
    return Identity(name, "GPU", "latency", tuple(settings.items()))


def names(identities, *only_named):
    stored = [StoredSeries(case, "GPU", "latency", None) for case in only_named]
    return [named.case for named in name_cases(identities, stored)]


def test_names_that_would_be_equal_or_too_long_get_a_digest():
    alike = [identity(a="1,b=2"), identity(a="1", b="2"), identity(a="x" * 600 + "1"), identity(a="x" * 600 + "2")]
    assert len(set(names(alike))) == 4
    assert max(map(len, names(alike))) == LONGEST_NAME


def test_history_that_is_known_only_by_name_is_continued_where_the_name_fits():
    small, large = identity(batch="1", mode="eager"), identity(batch="8", mode="eager")
    assert names([small], "net") == ["net"]
    assert names([large], "net", "net[batch=1]", "net[batch=8]") == ["net[batch=8]"]
    assert names([small, large], "net") == ["net[batch=1]", "net[batch=8]"]  # it was a blend of both
    renamed = identity("rope", kernel="rope")._replace(former_name="kernels")
    assert names([renamed], "kernels[kernel=rope]") == ["kernels[kernel=rope]"]


def test_approximate_lengths_are_one_case_within_their_tolerance():
    lengths = ["~215", "212", "~220", "~512"]
    assert names([identity(output_len=length) for length in lengths]) == [
        *["net[output_len=~215]"] * 3,
        "net[output_len=~512]",
    ]


@pytest.mark.parametrize(
    ("text", "paths", "cases"),
    [
        ('{"avg_latency": 2}', ["half/log.json", "full/log.json"], ["log[folder=half]", "log[folder=full]"]),
        ('{"avg_latency": 2}', ["2026-01-02/log.json", "2026-01-03/log.json"], ["log", "log"]),
        ('{"avg_latency": 2, "model_id": "m"}', ["tp1/log.json", "tp4/log.json"], ["m[folder=tp1]", "m[folder=tp4]"]),
        ('{"avg_latency": 2, "model_id": "m"}', ["ab/log-20260102.json", "cd/log-20260103.json"], ["m", "m"]),
    ],
)
def test_files_of_one_name_in_two_folders(read, text, paths, cases):
    files = named_together(told_apart_by_folder([read(text, path) for path in paths]))
    assert [file.table["case"][0] for file in files] == cases
