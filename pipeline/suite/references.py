"""`${NAME}` in a suite's values. Cases and results keep the reference; only a starting launch sees the value."""

import os
import re
from typing import Any

from pipeline.faults import Fault

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")  # `$${NAME}` stands for the text `${NAME}`


def referenced(value: Any) -> set[str]:
    """The names of the variables that a value refers to, at any depth."""
    if isinstance(value, dict):
        return referenced(list(value.values()))
    if isinstance(value, list):
        return set().union(*map(referenced, value))
    if isinstance(value, str):
        return {name for escaped, name in _REFERENCE.findall(value) if not escaped}
    return set()


def resolve(value: Any, key: str) -> Any:
    """Replace each reference by the variable's value. `key` says where the value stands, for the error."""
    if isinstance(value, dict):
        return {name: resolve(each, f"{key}.{name}") for name, each in value.items()}
    if isinstance(value, list):
        return [resolve(each, key) for each in value]
    if not isinstance(value, str):
        return value

    def look_up(reference: re.Match[str]) -> str:
        escaped, name = reference.groups()
        if escaped:
            return f"${{{name}}}"
        if name not in os.environ:
            raise Fault(f"{key} needs the variable {name}, which is not set on the machine that measures")
        return os.environ[name]

    return _REFERENCE.sub(look_up, value)
