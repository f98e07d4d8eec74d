"""One workload on one framework, as the host sees it: where it runs, and which parameters it takes."""

import difflib
import math
import typing
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from .params import OR_ZERO, Knob, Params, require

# Cases by name, each as the table that a suite file would hold.
CaseTables = dict[str, dict[str, Any]]

_TYPE_NAMES = {bool: "true or false", str: "text", int: "a whole number", float: "a number"}
_SIMILAR_ENOUGH = 0.7  # For a name to be suggested, on difflib's scale from 0 to 1.


@dataclass(frozen=True)
class Builtin:
    """Every method takes the parameters as the suite declares them, and raises a ValueError that names a wrong one."""

    module: str  # A module below this package, such as "torch.moe", that has `build(params, context) -> Workload`.
    params: type[Params]
    preload: tuple[str, ...] = ()  # The modules that a fork server imports once, for all launches.
    fork: bool = True  # Whether a launch of one rank may be forked from that server.
    env: dict[str, str] = field(default_factory=dict)  # Variables that are set before the framework is imported.

    @property
    def environment(self) -> str:
        """The name of the built-in environment that it runs in, which is that of its framework."""
        return self.module.partition(".")[0]

    def resolve(self, declared: dict[str, Any]) -> Any:
        """Check the parameters, fill in the defaults, and return the instance of `params` that `build` is given."""
        given = {name: self._checked(name, value) for name, value in declared.items()}
        resolved = self.params(**(self.params.implied(given) | given))
        resolved.check()
        return resolved

    def declared(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters without those that only spell out a default.

        These name a case's series. So equal work has an equal name, and a new parameter starts no new series.
        """
        effective = self.defaults(params)
        if_undeclared = asdict(self.params()) | self.params.implied(effective)
        return {name: effective[name] for name in sorted(params) if effective[name] != if_undeclared[name]}

    def defaults(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return every parameter that may be declared, with its effective value."""
        effective = asdict(self.resolve(params))
        return {name: value for name, value in effective.items() if name in self._annotations}

    def knobs(self, params: dict[str, Any], gpus: int) -> list[Knob]:
        """Return what tuning may change on that many GPUs. `resolve` refuses the few combinations that cannot work."""
        return [knob for knob in self.resolve(params).knobs(gpus) if len(knob.values) > 1]

    def ranks(self, params: dict[str, Any]) -> int:
        """Return how many processes the launcher must start."""
        return self.resolve(params).ranks

    def needs_gpu(self, params: dict[str, Any]) -> str | None:
        """Return why a CPU cannot run it, or None."""
        return self.resolve(params).needs_gpu()

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """The type of each parameter that may be declared."""
        hints = typing.get_type_hints(self.params, include_extras=True)
        names = [parameter.name for parameter in fields(self.params)]
        return {name: hints[name] for name in names if name not in self.params.REFUSED}

    def _checked(self, name: str, value: Any) -> Any:
        """Check a value against its parameter's annotation, and return it as that type."""
        if name in self.params.REFUSED:
            raise ValueError(f"{name}: {self.module} cannot honour this; {self.params.REFUSED[name]}")
        if name not in self._annotations:
            raise ValueError(f"{name}: {self.module} has no such parameter; {_suggestion(name, self._annotations)}")
        annotation = self._annotations[name]
        if typing.get_origin(annotation) is Literal:
            return _checked_choice(name, value, typing.get_args(annotation))
        if annotation == bool | int:
            return _checked_switch_or_count(name, value)
        return _checked_scalar(name, value, annotation)


# These compare types exactly, because Python counts true as the whole number 1.


def _checked_choice(name: str, value: Any, choices: tuple) -> Any:
    listed = any(value == choice and type(value) is type(choice) for choice in choices)
    require(listed, f"{name}: {value!r} is unknown; {_suggestion(value, choices)}")
    return value


def _checked_switch_or_count(name: str, value: Any) -> Any:
    is_count = type(value) is int and value > 0
    require(type(value) is bool or is_count, f"{name}: must be true, false or a whole number above 0, not {value!r}")
    return value


def _checked_scalar(name: str, value: Any, annotation: Any) -> Any:
    expected_type, *marks = typing.get_args(annotation) or [annotation]
    if expected_type is float and type(value) is int:
        value = float(value)
    require(type(value) is expected_type, f"{name}: must be {_TYPE_NAMES[expected_type]}, not {value!r}")
    if OR_ZERO in marks:
        require(0 <= value < math.inf, f"{name}: must be 0 or more, not {value!r}")
    elif expected_type in (int, float):
        require(0 < value < math.inf, f"{name}: must be above 0, not {value!r}")
    return value


def _suggestion(unknown: object, known: Collection[object]) -> str:
    """Suggest the known value that is spelled most alike, or else list them all."""
    spellings = [str(value) for value in known]
    # The text "1" is spelled exactly like the number 1, and suggesting it would not help.
    if str(unknown) not in spellings:
        closest = difflib.get_close_matches(str(unknown), spellings, n=1, cutoff=_SIMILAR_ENOUGH)
        if closest:
            return f"did you mean {closest[0]!r}?"
    return f"choose from {', '.join(map(repr, known))}"
