"""What an interpreter has installed, read from its folders: none of it is imported."""

import ast
import os
import shutil
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pipeline.environments.building import call, digest
from pipeline.errors import SetupError
from pipeline.worker.packages import installed

# It prints a Python literal, as importing `json` takes about as long as starting the interpreter.
_DESCRIBE = "import sys; print(ascii([sys.version.split()[0], sys.path[1:], sys.abiflags]))"


class Installation:
    def __init__(self, python: Path) -> None:
        self.python = python
        answer = call(f"run the interpreter {python}", python, "-c", _DESCRIBE)
        try:
            self.version, self.path, flags = ast.literal_eval(answer.splitlines()[-1])
        except (ValueError, SyntaxError, TypeError, IndexError):
            raise SetupError(f"{python} is not a Python interpreter") from None
        free_threaded = "t" if "t" in flags else ""
        # Where a virtual environment of this interpreter keeps its packages.
        self.site_folder = f"lib/python{self.version.rpartition('.')[0]}{free_threaded}/site-packages"

    def key(self) -> str:
        records = [record for folder in self.path for record in sorted(Path(folder).glob("*.*-info"))]
        return digest(self.python, self.version, [(record, record.stat().st_mtime_ns) for record in records])

    def packages(self) -> dict[str, str]:
        return installed(self.path)

    def from_an_index(self, name: str) -> bool:
        """False for a package that was installed from a folder, a file or a repository."""
        return not any(each.read_text("direct_url.json") for each in metadata.distributions(name=name, path=self.path))

    def link_into(self, environment: Path) -> None:
        """Fill an empty environment with hard links. Installers replace files and never write into them."""
        target = next(environment.glob("lib/*/site-packages"))
        for entry in (entry for folder in self.sites() for entry in folder.glob("*")):
            if (target / entry.name).exists() or not entry.exists():
                continue  # an earlier folder shadows it, or it is a link to nothing
            if entry.is_dir():
                shutil.copytree(entry, target / entry.name, copy_function=_link, ignore_dangling_symlinks=True)
            else:
                _link(entry, target / entry.name)
        self.link_programs_into(environment)

    def link_programs_into(self, environment: Path) -> None:
        """Give another virtual environment this one's programs."""
        programs = self.python.parent
        for program in programs.iterdir() if (programs.parent / "pyvenv.cfg").exists() else []:
            if program.is_file() and not (copy := environment / "bin" / program.name).exists():
                if (content := program.read_bytes()).startswith(b"#!"):  # a script names its interpreter
                    copy.write_bytes(content.replace(bytes(programs), bytes(copy.parent)))
                    shutil.copymode(program, copy)
                else:
                    _link(program, copy)

    def drop_stale_bytecode(self, environment: Path) -> None:
        """After an install over our links. Python takes a file of the same size and second for the same file."""
        target = next(environment.glob("lib/*/site-packages"))
        for folder in self.sites():
            for old in folder.rglob("*.py"):
                new = target / old.relative_to(folder)
                with suppress(FileNotFoundError):
                    if 0 < abs(new.stat().st_mtime_ns - old.stat().st_mtime_ns) < 10**9:
                        for stale in new.parent.glob(f"__pycache__/{new.stem}.*.pyc"):
                            stale.unlink()

    def sites(self) -> list[Path]:
        return [folder for folder in map(Path, self.path) if folder.name in ("site-packages", "dist-packages")]


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(Path(source).resolve(), target)
    except OSError:  # another file system, or another user's file
        shutil.copy2(source, target)
