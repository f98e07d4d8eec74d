"""The DAGs' trigger forms. Airflow holds each value to its JSON schema, so a wrong one starts no run."""

import re
from typing import Any

from airflow.sdk import Param

from pipeline.globs import table_of
from pipeline.scheduler.placement import executors_of
from pipeline.suite import Case, Suite

Form = dict[str, Param]

_NUMBER = r"\d+(\.\d*)?"
# What `suite.seconds` reads: it must hold a digit other than zero.
_DURATION = rf"^(?=.*[1-9])\s*({_NUMBER}|(\d+(\.\d+)?\s*(ms|s|m|h|d)\s*)+)\s*$"
_BLANK = r"^\s*$"
_BLANK_OR_GLOB = r"^\s*$|[*?]"
_BLANK_OR_SETTING = r"^\s*([^=\s]+\s*=.*)?$"


def nightly_form(suite: Suite) -> Form:
    names = _names(suite.cases)
    matrices = list(dict.fromkeys(table_of(name) for name in names if "[" in name))
    choices = sorted({*names, *matrices})
    tags = sorted({tag for case in suite.cases for tag in case.tags})
    return {
        "cases": _several_of(choices, _BLANK_OR_GLOB, suite, "Empty: all of them."),
        "tags": _several_of(tags, _BLANK, suite, "Only the cases that have one of these. Empty: any case."),
        "profile": Param(False, "Keep a profiler trace of each case.", type="boolean"),
        "tune": Param(True, "Tune the cases whose throughput dropped.", type="boolean"),
        "trial": Param(False, "Give verdicts, but stay out of the history.", type="boolean"),
    }


def tune_form(suite: Suite) -> Form:
    may_be_tuned = [case for case in suite.cases if case.tune is not False]
    modes = ["profile", "costmodel"]
    form = _which_case(may_be_tuned, suite)
    if suite.checkout:  # its branch may have cases that the folder lacks
        form["case"] = Param(type="string", minLength=1, examples=_names(may_be_tuned))
    return form | {
        "budget": _budget("10m", "GPU time, the final checks included"),
        "mode": Param("profile", "Measure, or predict from earlier trials.", type="string", enum=modes),
        "order": Param(None, "Set by a night, whose budget then holds.", type=["string", "null"], section="Incident"),
    }


def compare_form(suite: Suite) -> Form:
    return _which_case(suite.cases, suite) | {
        "a": _side("A", list(suite.environments)),
        "b": _side("B", list(suite.environments)),
        "budget": _budget("5m", "The most time to spend on the GPU"),
    }


def _names(cases: list[Case]) -> list[str]:
    return list(dict.fromkeys(case.name for case in cases))


def _several_of(choices: list[str], also_allowed: str, suite: Suite, description: str) -> Param:
    """A list of names. With a `[checkout]` any name will do, as the branch may have some that the folder lacks."""
    item: dict[str, Any] = {"type": "string"}
    if not suite.checkout:
        item |= {"if": {"pattern": also_allowed}, "else": {"enum": choices}}
    return Param([], description, type=["array", "null"], examples=choices, items=item)


def _which_case(cases: list[Case], suite: Suite) -> Form:
    executors = [executor.name for executor in executors_of(suite.cases)]
    return {
        "case": Param(type="string", enum=_names(cases)),
        "executor": Param(
            None,
            "For a case that runs on several.",
            type=["string", "null"],
            enum=[None, *executors],
            values_display={"null": "The case's first"},
        ),
    }


def _budget(default: str, description: str) -> Param:
    in_words = "a duration such as 90s, 10m or 1h30m"
    return Param(default, f"{description}: {in_words}.", type="string", **_must_match(_DURATION, in_words))


def _side(title: str, environments: list[str]) -> Param:
    known = "|".join(map(re.escape, environments))
    other_setting_or_known_environment = rf"^(?!\s*environment\s*=)|=\s*({known})\s*$"
    rules = [
        _must_match(_BLANK_OR_SETTING, "a line such as environment=NAME, revision=REF or PARAM=VALUE"),
        _must_match(other_setting_or_known_environment, f"one of the environments {', '.join(environments)}"),
    ]
    hint = "One a line: environment=NAME, revision=REF or PARAM=VALUE. Empty: the case as it is."
    return Param([], hint, title=title, type=["array", "null"], items={"type": "string", "allOf": rules})


def _must_match(pattern: str, in_words: str) -> dict[str, Any]:
    """A schema whose refusal reads "'IN WORDS' was expected". A plain `pattern` would show the regular expression."""
    return {"if": {"pattern": pattern}, "else": {"const": in_words}}
