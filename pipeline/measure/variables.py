"""Environment variables: which a launch gets, which a result records, and which must never be shown."""

import os
import re
from collections.abc import Mapping
from json import dumps
from urllib.parse import quote

_SECRET = re.compile(r"TOKEN(?!IZER|S)|SECRET|PASSW|(^|_)(PASS|PAT|AUTH|DSN)(_|$)|KEY(_|$)|CREDENTIAL|WEBHOOK", re.I)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]{1,512}(?=@)")
_OURS = re.compile(r"AIRFLOW_|NIGHTBENCH_DATABASE_URL")
_AFFECTS_SPEED = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|NVIDIA_TF32|OMP|KMP|MKL|OPENBLAS|PYTORCH|TORCH\w*|TRITON|FLAGS|VLLM|XLA|MALLOC)_|LD_PRELOAD"
)
# These name a place on one machine, so they neither explain a change nor can be restored on another.
_LOCAL = re.compile(r"VISIBLE_DEVICES|_(DIR|HOME|PATH|ROOT|VERSION)$")
MASK = "***"


def for_launch(declared: Mapping[str, str], recorded: Mapping[str, str] | None = None) -> dict[str, str]:
    """With `recorded`, the variables of an earlier result take the place of today's."""
    variables = {name: value for name, value in os.environ.items() if not _OURS.match(name)} | dict(declared)
    if recorded is not None:
        today = to_record(variables, declared)
        variables = {name: value for name, value in variables.items() if name not in today} | dict(recorded)
    # One hash seed, so that the order of sets is no difference between two nights or two sides.
    return {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"} | variables


def to_record(variables: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    mask = Mask(variables)
    return {
        name: value
        for name, value in sorted(variables.items())
        if name in declared or (_AFFECTS_SPEED.match(name) and not _LOCAL.search(name))
        if not _SECRET.search(name) and mask(value) == value
    }


def _passwords(value: str) -> list[str]:
    return [found.rpartition(":")[2] for found in _URL_PASSWORD.findall(value)]


class Mask:
    """Takes the values of secret variables out of text."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        found = {
            name: value if _SECRET.search(name) else password[0]
            for name, value in {**os.environ, **variables}.items()
            if (password := _passwords(value)) or _SECRET.search(name)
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
