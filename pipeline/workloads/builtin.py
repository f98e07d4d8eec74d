"""One workload on one framework, as the host sees it: where it runs, and which parameters it takes."""

import difflib
import math
import typing
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from .params import Knob, Params, require

_KINDS = {bool: "true or false", str: "text", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Builtin:
    """Every method takes the parameters as the suite declares them, and raises ValueError naming a wrong one."""

    module: str  # below this package, such as "torch.moe"; it has `build(params, context) -> Workload`
    params: type[Params]
    preload: tuple[str, ...] = ()  # what a fork server imports once
    fork: bool = True  # whether a launch of one rank may be forked from that server
    env: dict[str, str] = field(default_factory=dict)  # set before the framework is imported

    @property
    def environment(self) -> str:
        return self.module.partition(".")[0]

    def resolve(self, declared: dict[str, Any]) -> Any:
        """The instance of `params` that `build` is given."""
        given = {name: self._checked(name, value) for name, value in declared.items()}
        resolved = self.params(**self.params.implied(given) | given)
        resolved.check()
        return resolved

    def declared(self, params: dict[str, Any]) -> dict[str, Any]:
        """Less those that only spell out a default, so that equal work has an equal name."""
        values = self.defaults(params)
        usual = asdict(self.params()) | self.params.implied(values)
        return {name: values[name] for name in sorted(params) if values[name] != usual[name]}

    def defaults(self, params: dict[str, Any]) -> dict[str, Any]:
        """Every parameter that may be declared, with its effective value."""
        return {name: value for name, value in asdict(self.resolve(params)).items() if name in self._types}

    def knobs(self, params: dict[str, Any], gpus: int) -> list[Knob]:
        """What tuning may change on that many GPUs. `resolve` refuses the few combinations that cannot be."""
        return [knob for knob in self.resolve(params).knobs(gpus) if len(knob.values) > 1]

    def ranks(self, params: dict[str, Any]) -> int:
        return self.resolve(params).ranks

    def needs_gpu(self, params: dict[str, Any]) -> str | None:
        return self.resolve(params).needs_gpu()

    @cached_property
    def _types(self) -> dict[str, Any]:
        hints = typing.get_type_hints(self.params, include_extras=True)
        return {each.name: hints[each.name] for each in fields(self.params) if each.name not in self.params.REFUSED}

    def _checked(self, name: str, value: Any) -> Any:
        if name in self.params.REFUSED:
            raise ValueError(f"{name}: {self.module} cannot honour this; {self.params.REFUSED[name]}")
        require(name in self._types, f"{name}: {self.module} has no such parameter; {_nearest(name, self._types)}")
        hint = self._types[name]
        if typing.get_origin(hint) is Literal:
            choices = typing.get_args(hint)
            listed = any(value == choice and type(value) is type(choice) for choice in choices)
            require(listed, f"{name}: {value!r} is unknown; {_nearest(value, choices)}")
            return value
        if hint == bool | int:
            counts = type(value) is bool or (type(value) is int and value > 0)
            require(counts, f"{name}: must be true, false or a whole number above 0, not {value!r}")
            return value
        kind, *or_zero = typing.get_args(hint) or [hint]
        if kind is float and type(value) is int:
            value = float(value)
        require(type(value) is kind, f"{name}: must be {_KINDS[kind]}, not {value!r}")
        if kind in (int, float):
            in_range = 0 < value < math.inf or (or_zero and value == 0)
            require(in_range, f"{name}: must be {'0 or more' if or_zero else 'above 0'}, not {value!r}")
        return value


def _nearest(word: object, known: typing.Iterable[object]) -> str:
    names = [str(name) for name in known]
    close = difflib.get_close_matches(str(word), names, n=1, cutoff=0.7) if str(word) not in names else []
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(map(repr, known))}"
