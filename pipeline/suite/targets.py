"""What a case runs: a built-in, a function of the user's or a command. `Case.target` is the way in.

Nothing here runs the user's code, as its framework is in another environment.
"""

import ast
import contextlib
import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.errors import nearest
from pipeline.faults import Fault
from pipeline.masking import mask_params
from pipeline.results import Params
from pipeline.worker import runtime_knobs
from pipeline.workloads.catalog import BUILTINS, Knob

if TYPE_CHECKING:
    from pipeline.suite.model import Case

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # in a command; other braces stay, as in JSON or a shell's ${NAME}


def fill_placeholders(text: str, params: Params) -> str:
    """Put each parameter's value in place of its `{name}`. A value that is not text is written as JSON."""
    words = {name: value if isinstance(value, str) else json.dumps(value) for name, value in params.items()}
    return PLACEHOLDER.sub(lambda found: words.get(found[1], found[0]), text)


class Problem(NamedTuple):
    """Something that will stop a case from running."""

    what: str
    fix: str


class Target(ABC):
    """The questions whose answers differ between kinds of case. `params` are always all that the case is given."""

    runs_user_code = True  # false where all the code is ours
    has_runtime_knobs = False  # see `worker.runtime_knobs`
    stepwise = True  # a launch can be driven a few steps at a time, and so can be traced and take turns

    def __init__(self, case: "Case") -> None:
        self.case = case

    @abstractmethod
    def check_params(self, params: Params) -> None:
        """Raise ValueError, naming the cause, where a parameter would be refused or would have no effect."""

    def series_params(self) -> Params:
        """The parameters that the case's results carry and that its series are known by."""
        return mask_params(self.case.params)

    def effective_params(self, params: Params) -> Params:
        """`params`, with the defaults that are known without a launch."""
        return params

    def knobs(self, params: Params, gpus: int) -> list[Knob]:
        """What tuning may change where the case has no `tune` table."""
        return []

    def ranks(self, params: Params) -> int:
        """How many processes a launch has."""
        return 1

    def needs_gpu(self, params: Params) -> str | None:
        """Why it cannot run on a CPU, if it cannot."""
        return None

    def default_variables(self) -> dict[str, str]:
        """Variables that a launch gets unless the case or the machine sets them."""
        return {}

    def params_in_env(self) -> list[str]:
        """The names that stand as `{name}` in the case's `env`."""
        return [name for text in self.case.env.values() for name in PLACEHOLDER.findall(text)]

    def variables_for(self, params: Params, env: dict[str, str]) -> dict[str, str]:
        """The variables that these parameters set before the framework is imported. `env` holds the declared ones."""
        return {}

    def problem(self) -> Problem | None:
        """What can be seen to be wrong without a launch."""
        return None


class BuiltinTarget(Target):
    runs_user_code = False

    def __init__(self, case: "Case") -> None:
        super().__init__(case)
        self.name = case.workload or ""
        self.builtin = BUILTINS[self.name]

    def check_params(self, params: Params) -> None:
        self.builtin.resolve(params)

    def series_params(self) -> Params:
        # These defaults are ours, so no edit of the user's can move them, and those spelled out can be left out.
        return mask_params(self.builtin.declared(self.case.params))

    def effective_params(self, params: Params) -> Params:
        return self.builtin.defaults(params)

    def knobs(self, params: Params, gpus: int) -> list[Knob]:
        return self.builtin.knobs(params, gpus)

    def ranks(self, params: Params) -> int:
        return self.builtin.ranks(params)

    def needs_gpu(self, params: Params) -> str | None:
        return self.builtin.needs_gpu(params)

    def default_variables(self) -> dict[str, str]:
        return self.builtin.env


@dataclass(frozen=True)
class Signature:
    """A function's parameters."""

    names: list[str]
    defaults: Params  # those that a suite file could spell
    takes_any: bool  # it has `**options`

    def check(self, names: Iterable[str], case: "Case") -> None:
        """Raise ValueError for an unknown name. `**options` would swallow a typo, so there the suite must have it."""
        known = [*self.names, *case.target.params_in_env()]
        if self.takes_any:
            known += [name for name in [*case.params, *(case.tune or {})] if name not in known]
        for name in names:
            if name in known or name in runtime_knobs.KNOBS:
                continue
            candidates = list(runtime_knobs.KNOBS) if "-" in name else known
            message = f"{case.workload} has no parameter {name!r}; {nearest(name, candidates)}"
            if self.takes_any:
                message += " (for its **keywords, declare the name in the case's `params` or `tune`)"
            raise ValueError(message)


class FunctionTarget(Target):
    has_runtime_knobs = True

    def __init__(self, case: "Case") -> None:
        super().__init__(case)
        path, _, self.function = (case.workload or "").rpartition(":")
        self.file = case.root / Path(path).expanduser()

    @cached_property
    def signature(self) -> Signature | None:
        """As the file has it. None where only a launch can tell, as for a decorated or imported function."""
        try:
            definition = self._definitions.get(self.function)
        except (OSError, SyntaxError, ValueError):
            return None
        if definition is None or definition.decorator_list:
            return None
        arguments = definition.args
        positional = zip(reversed(arguments.args), reversed(arguments.defaults), strict=False)
        keyword_only = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        defaults = {}
        for argument, default in [*positional, *keyword_only]:
            if default is not None:
                with contextlib.suppress(ValueError, TypeError):  # it is computed
                    defaults[argument.arg] = ast.literal_eval(default)
        names = [argument.arg for argument in arguments.args + arguments.kwonlyargs]
        return Signature(names, defaults, takes_any=arguments.kwarg is not None)

    def check_params(self, params: Params) -> None:
        runtime_knobs.effect_of(params)
        if self.signature:
            self.signature.check(params, self.case)

    def variables_for(self, params: Params, env: dict[str, str]) -> dict[str, str]:
        for name in self.params_in_env():
            if name in (self.case.tune or {}) and name not in self.case.params:
                raise Fault(f"tune: {name} fills a variable, so it needs a value in `params` to start from")
        try:
            of_knobs = runtime_knobs.effect_of(params).variables
        except ValueError as error:
            raise Fault(str(error)) from None
        return {name: fill_placeholders(text, params) for name, text in env.items()} | dict(of_knobs)

    def effective_params(self, params: Params) -> Params:
        return self.signature.defaults | params if self.signature else params

    def problem(self) -> Problem | None:
        try:
            definitions = self._definitions
        except OSError as error:
            return Problem(f"{self.file}: {error.strerror}", "`workload` is relative to the suite file")
        except SyntaxError as error:
            return Problem(f"{self.file}, line {error.lineno}: {error.msg}", "mend that line")
        if self.function not in definitions and not self._is_mentioned():
            return Problem(f"{self.file} has no function {self.function}", nearest(self.function, list(definitions)))
        if self.signature and not self.signature.takes_any:
            for name in [*self.case.params, *(self.case.tune or {})]:
                if name not in (*self.signature.names, *self.params_in_env(), *runtime_knobs.KNOBS):
                    return Problem(f"{self.function}() takes no parameter {name}", nearest(name, self.signature.names))
        return None

    @cached_property
    def _module(self) -> ast.Module:
        return ast.parse(self.file.read_bytes(), self.file)

    @property
    def _definitions(self) -> dict[str, ast.FunctionDef]:
        return {node.name: node for node in self._module.body if isinstance(node, ast.FunctionDef)}

    def _is_mentioned(self) -> bool:
        """Whether the name may be made in another way than by `def`, such as an import or an assignment."""
        names = (getattr(node, key, None) for node in ast.walk(self._module) for key in ("id", "name", "asname"))
        return self.function in names


class CommandTarget(Target):
    stepwise = False

    def check_params(self, params: Params) -> None:
        """A parameter that reaches no argument would label one measurement as several."""
        case = self.case
        texts = [*case.command, *(case.service.command if case.service else []), *case.env.values()]
        used = [name for text in texts for name in PLACEHOLDER.findall(text)]
        for name in [*params, *(case.tune or {})]:
            if name not in used and name != case.items:
                hint = f"; {nearest(name, used)}" if used else ""
                raise ValueError(f"the parameter {name} has no effect, as no argument holds {{{name}}}{hint}")
            if name not in params:
                raise ValueError(f"tune: {name} needs a value in `params` to start from")

    def problem(self) -> Problem | None:
        environment, program = self.case.environment, self.case.command[0]
        has_own_programs = environment.python or environment.requirements or environment.image
        if has_own_programs or program.startswith("python") or "{" in program:
            return None  # its environment may bring the program
        if shutil.which(self.case.root / program if os.sep in program else program):
            return None
        return Problem(f"there is no program {program}", "install it, or give its whole path in `command`")


def target_of(case: "Case") -> Target:
    """The one place that tells the kinds of case apart."""
    if case.command:
        return CommandTarget(case)
    return FunctionTarget(case) if ":" in (case.workload or "") else BuiltinTarget(case)
