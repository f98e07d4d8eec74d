"""Keeps the secrets that nightbench knows out of the store, without changing what a restored snapshot runs.

A file is stored with a label in place of each secret. The label holds a slow hash of the value, by which a checkout
gets the same value back. Once the secret has been replaced, the checkout gets its successor, as all of a case does.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from pipeline.errors import SetupError

LABEL_START = "<nightbench-secret:"
_LABEL = re.compile(re.escape(LABEL_START.encode()) + rb"[0-9a-f]{32}>")
# The costs are those that scrypt's paper gives for logins. The salt is fixed, so that equal files stay equal.
_SCRYPT = {"n": 2**14, "r": 8, "p": 1, "dklen": 16}
_MOST_TRIED = 20  # Each word costs a slow hash.
_WORD = rb"""[^\s"']+"""
_SALT = b"nightbench snapshots"


def with_labels(content: bytes, secrets: Sequence[str]) -> bytes:
    """Replace each of the secrets by its label. Where one is a part of another, the longer must come first."""
    present = [secret for secret in map(os.fsencode, secrets) if secret in content]
    if not present:
        return content
    return re.sub(b"|".join(map(re.escape, present)), lambda found: _label(found[0]), content)


def with_values(content: bytes, secrets: Sequence[str], todays_content: bytes) -> bytes:
    """Undo `with_labels`. A secret that is no longer known gives way to the one in its place in today's file."""
    known = [os.fsencode(secret) for secret in secrets]

    def value_of(label: re.Match[bytes]) -> bytes:
        if exact := _with_label(label[0], known):
            return exact
        successors = _in_place_of(label, todays_content)
        if len(successors) == 1:
            return successors[0]
        if exact := _with_label(label[0], successors[:_MOST_TRIED]):
            return exact
        raise SetupError("it held a secret, which was not stored, and which neither a variable nor today's file has")

    return _LABEL.sub(value_of, content)


def _with_label(label: bytes, candidates: Sequence[bytes]) -> bytes | None:
    return next((candidate for candidate in candidates if _label(candidate) == label), None)


def _in_place_of(label: re.Match[bytes], todays_content: bytes) -> list[bytes]:
    """The words that stand in the label's place, in today's lines that are otherwise like the label's line."""
    before = label.string[: label.start()].rpartition(b"\n")[2]
    after = label.string[label.end() :].partition(b"\n")[0]
    start, end = (_WORD.join(map(re.escape, _LABEL.split(part))) for part in (before, after))
    return sorted(set(re.findall(b"^%b(%b)%b$" % (start, _WORD, end), todays_content, re.MULTILINE)))


@lru_cache(maxsize=256)
def _label(secret: bytes) -> bytes:
    return f"{LABEL_START}{hashlib.scrypt(secret, salt=_SALT, **_SCRYPT).hex()}>".encode()
