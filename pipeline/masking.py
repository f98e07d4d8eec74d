"""Keep secrets out of everything that is stored, shown or sent.

A secret is found in one of two ways:

- By its place: under a name such as `api_key`, or as the password or token of a URL or a connection string. This
  needs only the text, so it gives the same answer on every host and every night. Identities are masked this way alone.
- By its value: that of a secret variable, of a variable that the suite refers to as `${NAME}`, or of a secret that
  the suite spells out. This finds it wherever a workload prints it.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
# A shorter secret may be a part of any word or number. It is masked only as a whole word of a program's output.
SHORTEST_SECRET = 6


# Which names hold secrets.

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS_SECRET = re.compile(r"passw|passphrase|secret|credential|webhook|(api|access|auth)(key|token)|^(pwd|dsn)$")
# These also have harmless meanings, above all in machine learning, so the word before them decides.
_OFTEN_SECRET = {"token", "key", "auth", "authorization", "pat", "cookie"}
_MAKES_SECRET = re.compile(r"api|access|auth|private|account|hf|db|user|admin|root|smtp|mysql|pg|redis|proxy")
_MAKES_HARMLESS = re.compile(
    r"eos|bos|eot|eod|pad|unk|sep|cls|mask|stop|start|end|first|last|next|per|special|image|audio|video|"
    r"sort|cache|group|partition|shard|primary|foreign|join|index|hash|lookup|row|column|dict|config|public|"
    r"text|label|input|output|target|source|data|dataset|feature|prompt|answer|metric|loss|model|state|split|"
    r"query|attention|json|prng|rng|random|seed|use|no"
)
# A name that ends in one of these describes a secret and does not hold it.
_DESCRIBES = {"file", "path", "dir", "name", "length", "len", "size", "type", "mode"}
# A variable is no part of an identity, so a wider net costs nothing there.
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|(^|_)(PASS|PAT|AUTH|DSN)(_|$)|KEY(_|$)|CREDENTIAL|WEBHOOK", re.I
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a parameter of this name holds a secret: `api_key` does, and `sort_key` and `max_tokens` do not."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _DESCRIBES or name == "PWD":  # that one is the shell's working directory
        return False
    if any(_ALWAYS_SECRET.search(word) for word in words):
        return True
    words_before = ["", *words[:-1]]
    for before, word in zip(words_before, words, strict=True):
        if (word in _OFTEN_SECRET or word == "pass") and _MAKES_SECRET.fullmatch(before):
            return True
    return words[-1] in _OFTEN_SECRET and not _MAKES_HARMLESS.fullmatch(words_before[-1])


def is_secret_variable(name: str) -> bool:
    """Whether an environment variable holds a secret, by its name or because the suite refers to it."""
    return _is_named_as_secret(name) or name in _suite_variables


def _is_named_as_secret(variable: str) -> bool:
    return bool(_SECRET_VARIABLE.search(variable)) or is_secret_name(variable)


# Secrets by their place.

_URL_PASSWORD = re.compile(r"://[^/\s:@\"']{0,256}+:([^/\s\"']{1,512})@")
_URL_TOKEN = re.compile(r"https?://([^/\s:@\"']{1,512}+)@")
_BEARER_TOKEN = re.compile(r"(?:Bearer|Authorization: Basic) ([\w.~+/=-]{8,}|\$\{\w+\})")
# The start of `name=value`, `name = "value"` or `"name": "value"`.
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)(?:=(?!=)|(?: = |["']: ?)(?=["']))""")
_QUOTED_VALUE = re.compile(r""""((?:[^"\\\n]|\\.)*+)"|'((?:[^'\\\n]|\\.)*+)'""")
_CONNECTION_STRING_VALUE = re.compile(r"""(\{[^}\n]{0,512}\}|[^;\n"']+)""")
# It ends at a space, a separator, the next `,name=` of a list, or the bracket that closes a case's name.
_BARE_VALUE = re.compile(r"""((?:(?!,[\w-]+=|,\s|[\])](?:[\s:.,;"'`*)]|$))[^\s&;"'`])+)""")
_SECRET_IN_QUERY = re.compile(r"(.*[-_])?(sig|signature)", re.I)
_MASKED = re.compile(r"\*\*\*\d*(?=$|[,\]])")  # the number tells apart the cases of a matrix of secrets
_NUMBER_OR_SWITCH = re.compile(r"[-+]?[\d.]{1,5}|\d+\.\d+|true|false|none|null", re.I)


def _secret_spans(text: str) -> list[tuple[int, int]]:
    """Where the text holds something in the place of a secret, from left to right."""
    spans: list[tuple[int, int]] = []
    if "@" in text:
        spans += [found.span(1) for pattern in (_URL_PASSWORD, _URL_TOKEN) for found in pattern.finditer(text)]
    if "Bearer " in text or "Basic " in text:
        spans += [found.span(1) for found in _BEARER_TOKEN.finditer(text)]
    if "=" in text or '":' in text or "':" in text:
        spans += _assigned_secrets(text)
    return sorted(span for span in spans if span[0] < span[1])


def _assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    done = 0
    for assignment in _ASSIGNMENT.finditer(text):
        name, start = assignment[1], assignment.start()
        separator = text[start - 1 : start]
        signs_a_url = separator in ("?", "&") and _SECRET_IN_QUERY.fullmatch(name)
        is_odbc_password = separator == ";" and name == "PWD"
        if start < done or not (is_secret_name(name) or signs_a_url or is_odbc_password):
            continue
        unquoted = _CONNECTION_STRING_VALUE if separator == ";" else _BARE_VALUE
        value = _QUOTED_VALUE.match(text, assignment.end()) or unquoted.match(text, assignment.end())
        if not value:
            continue
        group = value.lastindex or 1
        if masked := _MASKED.match(value[group]):
            done = value.start(group) + masked.end()
            continue
        done = value.end()
        if not _NUMBER_OR_SWITCH.fullmatch(value[group]):
            yield value.span(group)


def mask_by_place(text: str) -> str:
    """Mask what stands in the place of a secret. The answer depends on the text alone, so it suits a case's name."""
    parts, done = [], 0
    for start, end in _secret_spans(text):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]]) if parts else text


def mask_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Mask a case's parameters. The answer is the identity of its series, so it depends on `params` alone.

    A secret, the one that replaces it and a `${NAME}` in its place all give the same answer.
    """
    return {name: _mask_param(name, value) for name, value in params.items()}


def matrix_label(key: str, value: Any) -> str:
    """How one value of a matrix stands in a case's name. The store masks names by place, which must not change it."""
    masked = _mask_param(key, value)
    return mask_by_place(f"{key}={masked if isinstance(masked, str) else json.dumps(masked)}")


def _mask_param(name: str, value: Any) -> Any:
    if _is_secret_param(name, value):
        return MASK
    if isinstance(value, dict):
        return mask_params(value)
    if isinstance(value, list):
        return [_mask_param(name, each) for each in value]
    return mask_by_place(value) if isinstance(value, str) else value


def _is_secret_param(name: str, value: Any) -> bool:
    if type(value) is int:  # a password may be all digits, but a number under `token` or `key` is a setting
        return is_secret_name(name) and bool(re.search("passw|pwd", name, re.I))
    return isinstance(value, str | list | dict) and bool(value) and is_secret_name(name)


# Secrets by their value.

_STAND_IN = re.compile(r"\$\{\w+\}|^\{\w+\}$")  # a reference to a variable, or a command's placeholder
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_SWITCH = re.compile(r".?|true|false|yes|no|on|off|none|null", re.I)  # a value that says whether, and hides nothing
_suite_variables: set[str] = set()
_suite_secrets: set[str] = set()


def remember_variables(names: Iterable[str]) -> None:
    """From now on, this process treats these variables as secrets, whatever they are called."""
    _suite_variables.update(names)


def remember_secrets(settings: Mapping[str, Any]) -> None:
    """From now on, this process masks the secrets that these parameters or variables spell out, wherever they show."""
    for name, value in settings.items():
        for secret in _secrets_in(name, value):
            if reference := _REFERENCE.fullmatch(secret):
                secret = os.environ.get(reference[1], "")
                if len(secret) >= SHORTEST_SECRET:
                    continue  # It is masked as the value of its variable.
            if not _STAND_IN.search(secret):
                _suite_secrets.add(secret)


def _secrets_in(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _secrets_in(name if is_secret_name(name) else key, each)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(name, each)
    else:
        if _is_secret_param(name, value):
            yield str(value)
        if isinstance(value, str):
            yield from (value[start:end] for start, end in _secret_spans(value))


@lru_cache(maxsize=1024)  # every launch asks about every variable
def _secrets_of_variable(name: str, value: str, is_referenced: bool) -> list[str]:
    secrets = [value] if is_referenced or _is_named_as_secret(name) else []
    secrets += [value[start:end] for start, end in _secret_spans(value)]
    return [secret for secret in secrets if len(secret) >= SHORTEST_SECRET and not _STAND_IN.search(secret)]


def _short_secrets(variables: Mapping[str, str]) -> set[str]:
    """The secrets that are too short to be masked wherever they show. Only a name that leaves no doubt counts."""
    secrets = set(_suite_secrets)
    for name, value in variables.items():
        secrets.update(_secrets_in_variable_for_certain(name, value))
    return {secret for secret in secrets if len(secret) < SHORTEST_SECRET and not _SWITCH.fullmatch(secret)}


@lru_cache(maxsize=1024)
def _secrets_in_variable_for_certain(name: str, value: str) -> list[str]:
    return [secret for secret in _secrets_in(name, value) if not _STAND_IN.search(secret)]


def known_secrets() -> list[str]:
    """The values that this process masks wherever they show, longest first."""
    return _current_mask().secrets


def _encodings(secret: str) -> set[str]:
    """The forms in which a program may print a secret: as it is, line by line, in JSON, in a repr or in a URL."""
    forms = set()
    for part in (secret, unquote(secret), *secret.splitlines()):
        forms |= {part, json.dumps(part)[1:-1], repr(part)[1:-1], quote(part, safe="", errors="replace")}
    return {form for form in forms if len(unquote(form)) >= SHORTEST_SECRET and MASK not in form}


class Mask:
    """Masks text by place, and by the values of this process's secrets and of those among `variables`."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._labels: dict[str, str] = {}  # for source code: a label that names the variable, and its secret
        replacements = dict.fromkeys(_suite_secrets, MASK)
        variables = {**os.environ, **variables}
        for name, value in sorted(variables.items()):
            secrets = _secrets_of_variable(name, value, name in _suite_variables)
            for number, secret in enumerate(secrets):
                self._labels[f"{MASK}{name}{number or ''}{MASK}"] = secret
                replacements[secret] = MASK
            if name in _suite_variables and value in secrets and not _is_named_as_secret(name):
                replacements[value] = f"${{{name}}}"  # a path below ${HOME} stays usable
        encoded = {form: shown for secret, shown in replacements.items() for form in _encodings(secret)}
        self._replacements = sorted(encoded.items(), key=lambda item: len(item[0]), reverse=True)
        long_secrets = (secret for secret in replacements if len(secret) >= SHORTEST_SECRET)
        self.secrets = sorted(long_secrets, key=lambda secret: (-len(secret), secret))
        self._short_secrets = "|".join(map(re.escape, sorted(_short_secrets(variables), key=len, reverse=True)))

    def __call__(self, output: str) -> str:
        """Mask what a program has printed. A short secret is masked too, unless it is part of a word or a number."""
        masked = self.text(output)
        if not self._short_secrets:
            return masked
        return re.sub(rf"(?<!\w)(?<!\d\.)(?:{self._short_secrets})(?!\w|\.\d)", MASK, masked)

    def text(self, text: str) -> str:
        """Mask any other text. Short secrets stay, as a password such as "pass" or "test" is one of our own words."""
        return mask_by_place(self._mask_by_value(text))

    def _mask_by_value(self, text: str) -> str:
        for secret, shown in self._replacements:
            text = text.replace(secret, shown)
        return text

    def json(self, text: str) -> str:
        """Mask a large JSON text, such as a trace. Numbers stay: a password of digits may be part of one."""
        if "://" not in text and self._mask_by_value(text) == text:
            return text

        @lru_cache(maxsize=2**16)
        def mask_string(literal: str) -> str:
            plain = json.loads(literal, strict=False)
            masked = self.text(plain)
            return literal if masked == plain else json.dumps(masked)

        def mask_match(string: re.Match[str]) -> str:
            try:
                return mask_string(string[0])
            except ValueError:  # PyTorch does not escape the names of frames
                return self._mask_by_value(string[0])

        return re.sub(r'"(?:[^"\\\n]|\\.)*+"', mask_match, text)

    def may_record(self, name: str, value: str) -> bool:
        """Whether a variable holds no secret. One that does is left out whole, as a masked one cannot be restored."""
        return not is_secret_variable(name) and self.text(value) == value

    def unmasked(self, source: str) -> str:
        """Put back the secrets that the first release replaced by labels in the source code that it stored."""
        for label, secret in reversed(self._labels.items()):
            source = source.replace(label, secret)
        return source


def _current_mask() -> Mask:
    return _mask_for(tuple(os.environ.items()), frozenset(_suite_variables), frozenset(_suite_secrets))


@lru_cache(maxsize=1)
def _mask_for(*everything_it_depends_on: object) -> Mask:
    """A mask is slow to make, so it is made again only when a variable or the suite's secrets have changed."""
    return Mask({})


def mask_text(text: str) -> str:
    """Mask a reason, a log or a message."""
    return _current_mask().text(text)


# Documents. The key says what kind of value stands under it.

_PARAMS_KEYS = {"params", "tuned", "defaults", "default", "best", "tuned_for"}
_VERBATIM_KEYS = {"sources", "packages"}  # code is masked by name where it is recorded, and must still run
_IDENTITY_KEY = re.compile(
    r"id|key|run|result|rerun|tuning|incident|series|case|case_name|executor|variant|hardware|environment|workload|"
    r"metric|unit|better|state|failure|purpose|verdict|kind|bound|revision|python|time|artifacts|log|.*_(id|at)|"
    # A masked path or hash would match no file, and an edit to that file would then pass for one that nothing reads.
    r"files|uncommitted|modules|suite_folder|tree|commit|image|outside_hash"
)


def mask_document(document: Any) -> Any:
    """Return a masked copy of JSON-like data. Keys and measurements stay as they are.

    Parameters, ids and other names that things are found by are masked by place alone, so that a weak password which
    happens to be a part of one cannot break it.
    """
    mask = _current_mask()
    mask_string, mask_identity = lru_cache(maxsize=None)(mask.text), lru_cache(maxsize=None)(mask_by_place)

    def visit(value: Any, is_identity: bool) -> Any:
        if isinstance(value, str):
            return mask_identity(value) if is_identity else mask_string(value)
        if isinstance(value, dict):
            return {key: visit_entry(str(key), each, is_identity) for key, each in value.items()}
        if isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int}:
            return [visit(each, is_identity) for each in value]
        return value

    def visit_entry(key: str, value: Any, is_identity: bool) -> Any:
        if isinstance(value, dict):
            if key in _VERBATIM_KEYS:
                return value
            if key in _PARAMS_KEYS:
                return mask_params(value)
            if key == "variables":
                return {name: each for name, each in value.items() if mask.may_record(name, str(each))}
            return visit(value, key in ("hardware", "artifacts"))
        if not isinstance(value, str | list | tuple):
            return value
        if _IDENTITY_KEY.fullmatch(key):
            return visit(value, True)
        return MASK if isinstance(value, str) and value and is_secret_name(key) else visit(value, is_identity)

    return visit(document, False)
