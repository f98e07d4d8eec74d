"""Runs in every Python process of a launch: it makes imports take the side's own files, and reports what is read.

An editable install, or an absolute path, leads to the user's folder even where a side runs in a checkout. The import
hook here leads it back. The audit hook writes down each file that is opened there, for the host to check.

This file is copied to a folder on PYTHONPATH and started by `sitecustomize`. So it imports nothing of ours, and nothing
that would slow the start of a command.
"""

# Importing pathlib would add to the time of every command.
# ruff: noqa: PTH100, PTH113, PTH119, PTH118, PTH120, PTH123

from __future__ import annotations

import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType
    from typing import Any

SETTINGS = "NIGHTBENCH_FILES"  # the variable that holds them, one `name=value` to a line
NEW_SETTINGS = "nightbench.settings"  # the audit event by which a forked launch says that it has changed that variable

# The kinds of entry in a report.
READ, WRITTEN, NATIVE, UNWATCHED = "read", "written", "native", "unwatched"
PASSED_ON = "passed-on"  # a path that a restored side gave to another program
UNHOOKED = "unhooked"  # a Python that a restored side started in a way that leaves these hooks out

PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")  # Installed packages are not watched, wherever they lie.

_MOST_DATA_FILES = 5000  # for one process to report; a loader may open millions
_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_SEPARATORS = str.maketrans("=:,;\"'", "      ")  # Besides spaces, these part a path from the rest of an argument.
_EVENTS = frozenset({"open", "import", "ctypes.dlopen", "sqlite3.connect", NEW_SETTINGS, *_STARTS_A_PROGRAM})
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Settings:
    """What the host has told this process. All paths are absolute."""

    def __init__(self, text: str) -> None:
        values: dict[str, list[str]] = {}
        for line in text.split("\n"):
            name, _, value = line.partition("=")
            values.setdefault(name, []).append(value)
        self.users_root = "".join(values.get("users_root", []))
        self.root = "".join(values.get("root", []))  # of the side's files: a checkout, or else the user's root
        self.folder = "".join(values.get("folder", []))  # the working directory of a forked launch
        self.report = "".join(values.get("report", []))  # a fork server has none, and leaves its entries to its forks
        self.bytecode = "".join(values.get("bytecode", []))  # a folder for that of the user's modules
        self.watched = values.get("watched", [])  # further folders that hold files of the user's
        self.unwatched = values.get("unwatched", [])  # nightbench's own, which may lie in the user's tree
        self.refused = values.get("refused", [])  # a fork server must leave these folders' modules to each launch
        self._real_folders: dict[str, str] = {}

    def watched_path(self, path: str) -> str | None:
        """The absolute path of a file of the user's, or None for any other."""
        if PACKAGE_FOLDERS[0] in path or PACKAGE_FOLDERS[1] in path:
            return None
        path = os.path.abspath(path)
        if _is_below(path, [_STANDARD_LIBRARY]):
            return None
        if not _is_below(path, [self.users_root, *self.watched]):
            folder, name = os.path.split(path)  # the tree may have been reached through a link
            if folder not in self._real_folders:
                self._real_folders[folder] = os.path.realpath(folder)
            path = os.path.join(self._real_folders[folder], name)
            if os.path.islink(path):  # noqa: PTH114
                path = os.path.realpath(path)
        is_in_tree = _is_below(path, [self.users_root]) and not _is_below(path, self.unwatched)
        return path if is_in_tree or _is_below(path, self.watched) else None

    def own_version(self, path: str) -> str:
        """The side's counterpart of a path in the user's tree. Any other path, or a linked one, stays as it is."""
        watched = self.watched_path(path) if self.root != self.users_root else None
        if not watched or _is_below(watched, self.watched):
            return path
        counterpart = self.root + watched[len(self.users_root) :]
        return path if os.path.realpath(counterpart) == os.path.realpath(watched) else counterpart


class Watcher:
    """The import hook and the audit hook of one process."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._unsent: list[tuple[str, str]] = []
        self._read_settings()

    def _read_settings(self) -> None:
        self._settings = Settings(os.environ[SETTINGS])
        sys.path[:] = [self._settings.own_version(entry) for entry in sys.path]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        settings = self._settings
        if path is not None and settings.root != settings.users_root:
            path = [settings.own_version(entry) for entry in path]
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if not spec or not spec.has_location or not spec.origin or not settings.watched_path(spec.origin):
            return spec
        if _is_below(spec.origin, settings.refused):
            raise ImportError(f"{name} is the user's own")
        if (own := settings.own_version(spec.origin)) != spec.origin:
            spec = _spec_beside(name, own, is_package=spec.submodule_search_locations is not None)
        if spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note_opened(arguments[0], flags=arguments[2])
        elif event == NEW_SETTINGS:
            self._read_settings()
            os.chdir(self._settings.folder)
            self._send()
        elif event in _STARTS_A_PROGRAM:
            self._report(UNWATCHED)
            if self._settings.root != self._settings.users_root:
                self._note_program(*_program_of(event, arguments))
        elif event == "sqlite3.connect":
            self._report(NATIVE)
        elif library := arguments[1 if event == "import" else 0]:  # an import names a file only for an extension
            library = os.fsdecode(library)
            if not _is_below(library, [os.path.join(_STANDARD_LIBRARY, "lib-dynload")]):
                self._report(NATIVE, (os.sep in library and self._settings.watched_path(library)) or "")

    def _note_program(self, argv: list[str], folder: str, variables: dict[str, str]) -> None:
        name = os.path.basename(argv[0])
        if name == "git":  # Workloads ask it for their commit, and it runs none of their files.
            return
        search_path = variables.get("PYTHONPATH", "")
        words = " ".join([*argv, search_path]).translate(_SEPARATORS).split()
        for path in [folder, *(os.path.join(folder, word) for word in [*argv, *words] if os.sep in word)]:
            if watched := self._settings.watched_path(path):
                self._report(PASSED_ON, watched)
        has_hooks = SETTINGS in variables and os.path.dirname(__file__) in search_path.split(os.pathsep)
        if name.startswith("python") and os.sep in argv[0] and (not has_hooks or _ignores_variables(argv[1:])):
            self._report(UNHOOKED, os.path.join(folder, argv[0]))

    def _note_opened(self, file: Any, flags: int) -> None:
        if isinstance(file, int):
            return
        file = os.fsdecode(file)
        if len(self._seen) > _MOST_DATA_FILES and not file.endswith(".py"):
            self._report(UNWATCHED)
        elif file != self._settings.report and (path := self._settings.watched_path(file)):
            access = flags & os.O_ACCMODE
            if access != os.O_RDONLY:
                self._report(WRITTEN, path)
            if access != os.O_WRONLY:
                self._report(READ, path)

    def _report(self, kind: str, path: str = "") -> None:
        if (kind, path) not in self._seen:
            self._seen.add((kind, path))
            self._unsent.append((kind, path))
            self._send()

    def _send(self) -> None:
        if self._settings.report:
            entries, self._unsent = self._unsent, []
            with open(self._settings.report, "ab") as report:
                report.write(b"".join(os.fsencode(f"{kind}:{path}\0") for kind, path in entries))


def _program_of(event: str, arguments: tuple[Any, ...]) -> tuple[list[str], str, dict[str, str]]:
    """The command line, working directory and variables of the program that an audit event starts."""
    folder = variables = None
    if event == "os.system":
        argv = ["sh", arguments[0]]
    elif event == "subprocess.Popen":
        _, argv, folder, variables = arguments
    else:
        argv, variables = arguments[-2:]
    variables = os.environ if variables is None else variables
    return (
        [os.fsdecode(argument) for argument in argv] or [""],
        os.path.abspath(os.fsdecode(folder or ".")),
        {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()},
    )


def _ignores_variables(options: list[str]) -> bool:
    """Whether these options of Python's own keep it from importing `sitecustomize` from PYTHONPATH."""
    for option in options:
        if not option.startswith("-"):
            break
        if option[1:].isalpha() and set(option) & set("IES"):
            return True
    return False


class _Loader(SourceFileLoader):
    """Keeps bytecode outside the user's tree, and trusts it only for the very same text.

    Python would trust it for a file of the same size and second, which another snapshot's version may have.
    """

    def get_code(self, fullname: str | None) -> CodeType:
        source = self.get_data(self.path)
        path = os.fsencode(self.path)
        header = b"%d\0%s\0%s\0" % (len(source), path, source)
        name = f"{zlib.crc32(path):08x}.{sys.implementation.cache_tag}-{sys.flags.optimize}"
        cached = os.path.join(Settings(os.environ.get(SETTINGS, "")).bytecode or os.devnull, name)
        try:
            with open(cached, "rb") as file:
                if file.read(len(header)) == header:
                    return marshal.loads(file.read())
        except (OSError, EOFError, ValueError):
            pass
        code = compile(source, self.path, "exec", dont_inherit=True)
        self.set_data(cached, header + marshal.dumps(code), _mode=0o600)  # atomic, and silent where it cannot write
        return code


def spec_of(name: str, file: str) -> ModuleSpec:
    """How to load a file of the user's as the module `name`."""
    spec = ModuleSpec(name, _Loader(name, file), origin=file)
    spec.has_location = True
    return spec


def _spec_beside(name: str, file: str, is_package: bool) -> ModuleSpec:
    """Find the module where `file` would be. It may have been a package then and be a module now, or the reverse."""
    place = os.path.dirname(file) if is_package else file
    spec = PathFinder.find_spec(name, [os.path.dirname(place)])
    if not spec and os.path.isfile(file):  # an editable install may give a folder another name
        spec = spec_of(name, file)
        spec.submodule_search_locations = [place] if is_package else None
    if not spec:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return spec


def _is_below(path: str, folders: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)


def start() -> None:
    """Install both hooks, once."""
    if SETTINGS not in os.environ or any(isinstance(finder, Watcher) for finder in sys.meta_path):
        return
    watcher = Watcher()

    # This is called for every audited event, `id()` among them, so it does as little as it can.
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            try:  # noqa: SIM105 (contextlib is slow to import)
                watcher.note(event, arguments)
            except (OSError, ValueError):  # A path or the report is out of reach, and the workload must not fail.
                pass

    sys.meta_path.insert(0, watcher)
    sys.addaudithook(on_event)
