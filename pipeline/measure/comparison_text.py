"""An A/B as people write and read it: the words that name a side, and its metrics as text."""

import json
from dataclasses import replace

from pipeline.errors import InputError, nearest
from pipeline.formatting import quantity
from pipeline.launchers.side import Side
from pipeline.masking import mask_text
from pipeline.results import Params, Result
from pipeline.suite import Case, Suite

SHOWN = ("step_time", "throughput", "device_time", "peak_memory", "setup_time")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_sides(suite: Suite, case: Case, a: list[str], b: list[str]) -> tuple[Side, Side]:
    """Both sides. One that is held against a revision is what is checked out, whatever `source.branch` says."""
    first, second = read_side(suite, case, a), read_side(suite, case, b)
    return replace(first, checked_out=bool(second.revision)), replace(second, checked_out=bool(first.revision))


def read_side(suite: Suite, case: Case, words: list[str]) -> Side:
    """The side that words such as "revision=main" and "batch_size=8" make of a case."""
    changes: Params = {}
    revision, names_environment = None, False
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not name:
            raise InputError(f"{word!r} is not a side; write environment=NAME, revision=REF or PARAM=VALUE")
        if name == "revision":
            revision = value
        elif name == "environment":
            if value not in suite.environments:
                raise InputError(f"environment {value!r} is unknown; {nearest(value, list(suite.environments))}")
            case, names_environment = case.but(environment=suite.environments[value]), True
        else:
            changes[name] = _read_value(value, case.params.get(name))
    side = Side(case, changes, revision=revision, keeps_environment=names_environment, takes_untracked=True)
    # At another revision a function may have other parameters, and only its launch can tell.
    if changes and not (revision and case.target.runs_user_code):
        try:
            case.target.check_params(side.params)
        except ValueError as error:
            raise InputError(mask_text(str(error))) from None
    return side


def _read_value(text: str, declared: object) -> object:
    """Read it as JSON where it is that, unless the suite has text there. As text, "False" would be true."""
    try:
        value = json.loads(_PYTHON_WORDS.get(text, text))
    except ValueError:
        return text
    return text if isinstance(declared, str) and not isinstance(value, str) else value


def format_metric(result: Result, metric: str) -> str:
    """The metric's value with its unit, or nothing where the result lacks it."""
    return quantity(result.value(metric), result.metrics[metric].unit) if metric in result.metrics else ""
