"""Choosing cases by name, the same in every command."""

import fnmatch

from pipeline.errors import InputError, nearest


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
