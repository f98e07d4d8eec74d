"""Which libraries can be imported ahead of a user's workload without changing what it does."""

import ast
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Worth importing early even where only a function asks for them, and known to do no harm.
_FRAMEWORKS = {"numpy", "torch", "paddle", "transformers", "paddlenlp"}
# A library that is imported after one of these may depend on it.
_CHANGES_ENVIRONMENT = re.compile(
    r"environ\[[^\]\n]*\]\s*=(?!=)|environ\s*\|=|environ\.(setdefault|update|pop)|putenv|load_dotenv|sys\.path\b"
)
_PARSING = threading.Lock()  # `ast.parse` of Python 3.11 can fail when two threads are in it


@dataclass
class Imports:
    """Reads the user's files, in the order in which they would run, for the libraries that they import."""

    folders: list[Path]  # the suite's comes first
    early: list[str] = field(default_factory=list)  # for the fork server
    late: list[str] = field(default_factory=list)  # for the launch, once the module has run
    _read: set[Path] = field(default_factory=set)
    _environment_changed: bool = False
    _changed_in_function: bool = False

    def scan(self, file: Path, function: str) -> "Imports":
        self._follow(file, function)
        if self._changed_in_function:
            self.late = []
        if not self._environment_changed:
            self.early += self.late
        for names in (self.early, self.late):
            if any(name.partition(".")[0] == "torch" for name in names):
                names.append("torch._dynamo")  # the first optimizer would import it, at a second a launch
        self.early, self.late = list(dict.fromkeys(self.early)), list(dict.fromkeys(self.late))
        return self

    def _follow(self, file: Path, function: str | None = None) -> None:
        """Note the libraries that a file imports, and go on into the user's own modules that it imports."""
        self._read.add(file)
        try:
            with _PARSING:
                statements = ast.parse(file.read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            self._environment_changed = True  # the launch will say what is wrong, or its newer Python will understand
            return
        for statement in _needed(statements, function):
            is_import = isinstance(statement, ast.Import | ast.ImportFrom)
            if not is_import and _CHANGES_ENVIRONMENT.search(ast.unparse(statement)):
                self._environment_changed = True
                self._changed_in_function |= isinstance(statement, ast.FunctionDef | ast.ClassDef)
            for name, folders in self._imported(statement, file):
                if own := self._own_files(name, folders):
                    for each in own:
                        if each not in self._read:
                            self._follow(each)
                elif folders is not self.folders or name.partition(".")[0] in sys.stdlib_module_names:
                    continue
                elif is_import and not self._environment_changed:
                    self.early.append(name)
                elif name.partition(".")[0] in _FRAMEWORKS:
                    self.late.append(name)

    def _imported(self, statement: ast.stmt, file: Path) -> Iterator[tuple[str, list[Path]]]:
        """Dotted names, whose last part may be an attribute, and where the user's files of that name would be."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                yield from ((alias.name, self.folders) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                folders = list(file.parents)[node.level - 1 : node.level] if node.level else self.folders
                yield from ((".".join(filter(None, [node.module, alias.name])), folders) for alias in node.names)

    def _own_files(self, name: str, folders: list[Path]) -> list[Path]:
        parts = name.split(".")
        stems = [folder.joinpath(*parts[: end + 1]) for folder in folders for end in range(len(parts))]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))]
        return [file for file in files if file.is_file()]


def _needed(statements: list[ast.stmt], function: str | None) -> list[ast.stmt]:
    """The statements that matter: all but a script's main part and the functions that `function` never reaches."""
    statements = [statement for statement in statements if not _is_main_part(statement)]
    if function is None:  # any function of an imported module may be called
        return statements
    definitions = [statement for statement in statements if isinstance(statement, ast.FunctionDef)]
    unused = {definition.name: definition for definition in definitions if definition.name != function}
    used = [statement for statement in statements if statement not in unused.values()]
    for statement in used:  # it grows as functions are reached
        names = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
        used += [unused.pop(name) for name in names if name in unused]
    return sorted(used, key=lambda statement: statement.lineno)


def _is_main_part(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__ ==" in ast.unparse(statement.test)
