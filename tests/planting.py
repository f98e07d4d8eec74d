"""Packages and repositories for tests to plant changes in. Nothing here needs a network."""

import subprocess
import zipfile
from pathlib import Path

# A `build` command for such a repository: it packs `lib.py`, and fails where that does not compile.
PACK = """
import sys, zipfile, pathlib
source = pathlib.Path("lib.py").read_text()
compile(source, "lib.py", "exec")
pathlib.Path("dist").mkdir()
with zipfile.ZipFile("dist/lib-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("lib.py", source)
    wheel.writestr("lib-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1.0\\n")
    wheel.writestr("lib-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
    wheel.writestr("lib-1.0.dist-info/RECORD", "lib.py,,\\n")
"""


def publish(folder: Path, name, version, code="", needs=()):
    folder.mkdir(exist_ok=True)
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n{code}",
        f"{name}-{version}.dist-info/METADATA": about + "".join(f"Requires-Dist: {each}\n" for each in needs),
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{name}-{version}.dist-info/RECORD"
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in (files | {record: "".join(f"{file},,\n" for file in [*files, record])}).items():
            wheel.writestr(file, text)
    return path


def commit(folder: Path, subject, **files):
    """Keywords name Python files. Returns the commit."""

    def git(*argv):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *who, *argv], cwd=folder, check=True, capture_output=True, text=True).stdout

    folder.mkdir(exist_ok=True)
    if not (folder / ".git").exists():
        git("init", "-b", "main")
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
        git("add", f"{name}.py")
    git("commit", "--allow-empty", "-m", subject)
    return git("rev-parse", "HEAD").strip()
