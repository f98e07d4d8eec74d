"""The reasons for refusing a file that a caller acts on."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

from pipeline.errors import InputError


class FileError(InputError):
    """Something is wrong with a file. `problem` says what, and `file` is its name once that is known."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.file = ""

    def in_file(self, name: str) -> Self:
        self.file = name
        return self

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}" if self.file else self.problem


class NoReadings(FileError):
    """The file is sound but holds no result, as when a run selected no benchmark."""


class Option(NamedTuple):
    """An option of `import`, without its dashes. A value in capitals is a placeholder for the user to fill in."""

    name: str
    value: str

    def __str__(self) -> str:
        return f"--{self.name} {shlex.quote(self.value)}"


class Remedy(NamedTuple):
    """Options that settle a problem, and the condition under which they are the right ones."""

    condition: str
    options: Sequence[Option]

    @property
    def arguments(self) -> str:
        return " ".join(map(str, self.options))


class NeedsOption(FileError):
    """The file leaves something open that only the user can settle."""

    def __init__(self, problem: str, *remedies: Remedy) -> None:
        super().__init__(problem)
        self.remedies = remedies

    @property
    def options(self) -> list[Option]:
        return [option for remedy in self.remedies for option in remedy.options]

    def __str__(self) -> str:
        advice = ", or ".join(f"{remedy.arguments} {remedy.condition}" for remedy in self.remedies)
        return f"{super().__str__()}; add {advice}"

    def with_commands(self, command: str) -> str:
        """Describe the problem, and spell out each remedy as `command` with the options added."""
        lines = [super().__str__()]
        for remedy in self.remedies:
            lines.append(f"{remedy.condition[:1].upper()}{remedy.condition[1:]}:")
            lines.append(f"  {command} {remedy.arguments}")
        return "\n".join(lines)


class UnknownFormat(NeedsOption):
    """No reader recognises the file."""
