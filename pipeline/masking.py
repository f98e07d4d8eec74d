"""Keeps secrets out of everything that is stored, shown or sent."""

import os
import re
from collections.abc import Mapping
from json import dumps
from urllib.parse import quote

SECRET_NAME = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|(^|_)(PASS|PAT|AUTH|DSN)(_|$)|KEY(_|$)|CREDENTIAL|WEBHOOK", re.I
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]{1,512}(?=@)")
MASK = "***"


def _passwords(value: str) -> list[str]:
    return [found.rpartition(":")[2] for found in _URL_PASSWORD.findall(value)]


class Mask:
    """Takes the values of secret variables out of text."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        found = {
            name: value if SECRET_NAME.search(name) else password[0]
            for name, value in {**os.environ, **variables}.items()
            if (password := _passwords(value)) or SECRET_NAME.search(name)
        }
        # Anything shorter is a switch, such as "true", and masking it would garble the text.
        self._named = {f"{MASK}{name}{MASK}": secret for name, secret in sorted(found.items()) if len(secret) >= 6}
        spellings = {
            spelled
            for whole in self._named.values()
            for secret in (whole, *whole.splitlines(), *_passwords(whole))
            if len(secret) >= 6
            for spelled in (secret, dumps(secret)[1:-1], quote(secret, safe="", errors="replace"))
        }
        self._secrets = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def json(self, text: str) -> str:
        """Only inside strings: a password of digits may also be part of a number."""
        return text if self(text) == text else re.sub(r'"(?:[^"\\]|\\.)*+"', lambda string: self(string[0]), text)

    def source(self, text: str) -> str:
        """By name, so that the code can be run again: a weak password may be a word that it needs."""
        for label, secret in self._named.items():
            text = text.replace(secret, label)
        return text

    def unmasked(self, source: str) -> str:
        for label, secret in reversed(self._named.items()):
            source = source.replace(label, secret)
        return source
