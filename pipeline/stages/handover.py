"""Documents as text, for the way from one stage to another: through Airflow's XCom, or through a file.

Secrets are masked. A case goes by name, since its paths are one machine's and its settings may hold secrets.
"""

import json
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from pipeline.masking import mask_document
from pipeline.suite import Case, Suite

D = TypeVar("D")

_CASE = "$case"


def encode(document: object) -> str:
    """Write a document, or a list of them, as JSON. NaN and Infinity become strings."""
    plain = to_jsonable_python(_with_cases_named(document), inf_nan_mode="constants")
    return to_json(mask_document(plain), inf_nan_mode="strings").decode()


def decode(text: str, shape: type[D], suite: Suite) -> D:
    """Read what `encode` wrote. Its cases are taken from this machine's copy of the suite."""

    def look_up_case(fields: dict) -> object:
        if fields.keys() != {_CASE}:
            return fields
        return suite.case(fields[_CASE]["case"], fields[_CASE]["executor"])

    return TypeAdapter(shape).validate_python(json.loads(text, object_hook=look_up_case))


def _with_cases_named(value: object) -> object:
    if isinstance(value, Case):
        return {_CASE: {"case": value.name, "executor": value.executor.name}}
    if isinstance(value, BaseModel):
        return {name: _with_cases_named(field) for name, field in value}
    if isinstance(value, list):
        return [_with_cases_named(each) for each in value]
    return value
