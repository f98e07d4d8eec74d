"""The two kinds of failure that a person is told about without a traceback, and the exit statuses."""

import difflib

FINE, REGRESSED, WRONG_INPUT, NO_ANSWER = 0, 1, 2, 3


class InputError(Exception):
    """Wrong usage or input. The message names the cause and, where it can, the fix."""


class SetupError(Exception):
    """Something that nightbench needs, such as the database or an environment, is out of order."""


def nearest(word: str, known: list[str]) -> str:
    """The tail of a message about an unknown name: the closest known one, or all of them."""
    if close := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(sorted(known))}" if known else "there are none"
