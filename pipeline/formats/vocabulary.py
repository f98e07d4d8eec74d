"""What the name of a column, or of a tool's setting, says about it.

These lists only spare the user a question. A name that is in none of them is judged by its cells, or asked about.
"""

import re

from pipeline.masking import is_secret_name


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DURATION_WORDS = _set("time times latency latencies lat duration elapsed runtime walltime took ttft tpot itl e2el")
THROUGHPUT_WORDS = _set("throughput tput thrpt goodput bandwidth bw")
SPEED_WORDS = THROUGHPUT_WORDS | _set("speed rate perf")  # people also call a time "speed"

_MEASUREMENT_WORDS = DURATION_WORDS | (SPEED_WORDS - {"rate"})
_MEASUREMENT_WORDS |= _set("memory mem vram rss speedup accuracy acc loss perplexity ppl rmse score mfu")
_MEASUREMENT_WORDS |= _set("mean median avg average y")
_SPREAD_WORDS = _set("std stddev stdev stderr variance iqr")
_FAILURE_WORDS = _set("errors failures failure failed fails timeouts retries")
_OUTCOME_WORDS = _FAILURE_WORDS | _set("completed successful success generated correct passed")
_TELEMETRY_WORDS = _set("util utilization utilisation temp temperature power energy clock count")
# With a unit, these may name what was asked for as well as what came out: `size_mb`, `target_qps`, `timeout_s`.
_REQUEST_WORDS = _set("size limit target timeout budget interval offered window rate slo")

_LAST_WORDS_OF_SETTINGS = _set(
    "size sizes len length seqlen dim dims shape batch batchsize bs ubatch mbs gbs concurrency threads workers gpus "
    "nodes procs processes ranks clients users layers heads experts hidden ctx context depth width height channels "
    "resolution tp pp dp ep ngl topk beams bits precision dtype params parameters stages warps lr sparsity dropout"
)
_SETTINGS = re.compile(
    r"(n|num|nr)_.+|[bdhkmnx]|x_val(ue)?s?|(request|learning|arrival)_rate|(input|prompt|max|max_new)_tokens?"
    r"|top_[kp]|param_count|threads_per_\w+|.*batch_size_per_\w+|.*_parallel(ism)?"
)

# Where a run wrote its files, and how its log was kept.
_HOUSEKEEPING = re.compile(
    r"(.*_)?(seed|port|pid|uuid|date|datetime|timestamp|at|logfile|verbose)"
    r"|(.*_)?(run|job|build|trial|request|req|launch|session|pipeline|workflow|row)_(id|number|no|idx)"
    r"|(.*_)?(log|output|result|results|report|json|save|raport)_(file|filename|path|json|dir|url)"
    r"|(local|node)_rank|unnamed_\d+|headers?"
)
# Here a token is a piece of text and no secret: `max_token`, `latency (ms/token)`.
_TEXT_TOKEN = re.compile(r"(/\s*|(\b|_)(n|num|max|min|new|total|[mnu]?s|sec)[ _-])token\W*$", re.I)
_COUNTERS = re.compile(
    r"|i|id|idx|index|row|no|run|build|job|launch|rep(eat|etition)?|it|iter(ation)?|(global_)?step|epoch|trial|sample"
    r"|round|attempt"
)
_CONTEXT = re.compile(
    r"(.*_)?(version|ver|commit|sha|hash|revision|driver|url|dir)|host(_?name)?|os|notes?|comments?|remarks?"
    r"|((n|num)_)?(iterations|iters|runs|rounds|samples|reps|repeats|repetitions|trials|launches)"
)
_SOFTWARE = _set("python cuda cudnn rocm torch pytorch paddle vllm")


def words(name: str) -> list[str]:
    """Split a name into words in lower case, at punctuation and in camelCase."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def _joined(name: str) -> str:
    return "_".join(words(name))


def is_housekeeping(name: str) -> bool:
    """It differs from run to run and says nothing about what ran, such as a seed, a log file or a secret."""
    is_harmless = name.lower() == "key" or _TEXT_TOKEN.search(name)  # a table's `key` names the benchmark
    is_secret = is_secret_name(name) and not is_harmless
    return is_secret or bool(_HOUSEKEEPING.fullmatch(_joined(name)))


def is_counter(name: str) -> bool:
    """It numbers the rows or the repetitions."""
    return bool(_COUNTERS.fullmatch(_joined(name)))


def is_context(name: str) -> bool:
    """It changes along one history, such as a version or a host. See `settings` for when it splits a case."""
    return bool(_CONTEXT.fullmatch(_joined(name)))


def is_software(name: str) -> bool:
    """A column of this name holds a version if it is text, and else that software's result."""
    return _joined(name) in _SOFTWARE


def is_setting(name: str) -> bool:
    """It is a size, a degree of parallelism or the like. What it is counted in may follow: `length (tokens)`."""
    parts = words(re.sub(r"\((tokens|pixels|px|[kmb])\)$", "", name, flags=re.I))
    if not parts or is_measurement(name) or is_outcome(name):
        return False
    return parts[-1] in _LAST_WORDS_OF_SETTINGS or bool(_SETTINGS.fullmatch("_".join(parts)))


def is_measurement(name: str) -> bool:
    """It is a time, a speed, a use of memory, a score, or a statistic of one."""
    return is_spread(name) or any(word in _MEASUREMENT_WORDS or re.fullmatch(r"p\d\d+", word) for word in words(name))


def may_be_requested(name: str) -> bool:
    """Though it has a unit, it may be what the run was asked to do."""
    return not _REQUEST_WORDS.isdisjoint(words(name))


def is_outcome(name: str) -> bool:
    """It counts what happened, so it is no setting even where it never changes."""
    return not _OUTCOME_WORDS.isdisjoint(words(name))


def is_spread(name: str) -> bool:
    """It says how much a measurement scatters."""
    return not _SPREAD_WORDS.isdisjoint(words(name))


def counts_failures(name: str) -> bool:
    return not _FAILURE_WORDS.isdisjoint(words(name))


def is_telemetry(name: str) -> bool:
    """It describes the machine's state or counts things, so neither direction is better."""
    return not _TELEMETRY_WORDS.isdisjoint(words(name))
