"""Choosing cases by name, the same in every command."""

import fnmatch

from pipeline.errors import InputError, nearest


def table_of(case_name: str) -> str:
    """The name of a case's table in the suite file, which all cases of a matrix share."""
    return case_name.partition("[")[0]


def matching_names(names: list[str], patterns: list[str]) -> set[str]:
    """The names that any pattern matches. Brackets are literal, and a matrix's name matches all of its cases."""
    chosen: set[str] = set()
    for pattern in patterns:
        glob = pattern.replace("[", "[[]")
        found = {name for name in names if fnmatch.fnmatchcase(name, glob) or name.startswith(f"{pattern}[")}
        if "*" in pattern and pattern in names:  # the stars are a masked secret
            found = {pattern}
        if not found:
            raise InputError(f"no case matches {pattern!r}; {nearest(pattern, names)}")
        chosen |= found
    return chosen
