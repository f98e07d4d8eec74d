"""Build the project's Dockerfile on a stand-in for its base image, and run a night in it.

The stand-in has this machine's Python with pip, and this machine's shell, git and `useradd`. Its `apt-get` does
nothing, so the names of the Dockerfile's two Debian packages are all that goes untested.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import story
from tests.containers import podman

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("real_podman")]

PROJECT = Path(__file__).parents[2]
STAND_IN = "localhost/stand-in"
# Whatever leads this machine's installers to their index must lead the build's there too.
_INDEX_SETTINGS = re.compile(r"(PIP|UV)_(DEFAULT_)?INDEX(_URL)?|(https?|no)_proxy", re.I)
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def build_stand_in(root, folder):
    programs = [shutil.which(name) for name in ("git", "install", "rm", "useradd")]
    podman.add_programs(root, ["/bin/sh", *programs, CERTIFICATES])
    (root / "usr/bin/apt-get").write_text("#!/bin/sh\n")
    (root / "usr/bin/apt-get").chmod(0o755)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "etc/login.defs").write_text("USERGROUPS_ENAB yes\n")
    for name in ("root", "home"):
        (root / name).mkdir(exist_ok=True)
    settings = {name: value for name, value in os.environ.items() if _INDEX_SETTINGS.fullmatch(name)}
    settings |= {
        "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/bin",
        "SSL_CERT_FILE": CERTIFICATES,
        "PIP_CERT": CERTIFICATES,
    }
    lines = [f"FROM {podman.BASE}", f"COPY {root.name} /", "ENTRYPOINT []"]
    lines += [f"ENV {name}={json.dumps(value)}" for name, value in settings.items()]
    lines += ["RUN python3 -m ensurepip --default-pip"]
    (folder / "Containerfile").write_text("\n".join(lines))
    podman.podman("build", "--pull=never", "--network=host", "--layers=false", "--tag", STAND_IN, folder)


def test_a_night_runs_in_the_projects_own_image(db, tmp_path):
    (tmp_path / "build").mkdir()
    build_stand_in(tmp_path / "build/root", tmp_path / "build")
    options = ["--pull=never", "--network=host", "--layers=false", f"--from={STAND_IN}"]
    podman.podman("build", *options, "--tag=localhost/nightbench", PROJECT)

    # As under docker-compose.yaml: the suite belongs to another user, and the database is elsewhere.
    suite = tmp_path / "suite"
    suite.mkdir(mode=0o755)
    story.write(suite)
    subprocess.run(["git", "init", "--quiet", suite], check=True)
    run = ["run", "--rm", "--network=host", f"--volume={suite}:/suite:ro", "--env=NIGHTBENCH_DATABASE_URL"]
    run += ["--env=NIGHTBENCH_LONG_LAUNCH", "localhost/nightbench"]
    night = json.loads(podman.podman(*run, "nightbench", "run", "--suite=/suite/nightbench.toml", "--json"))
    assert [(case["case"], case["state"]) for case in night["cases"]] in ([("mine", "learning")], [("mine", "passed")])
    assert db.column("SELECT state FROM result") == ["ok"]
    assert (
        podman.podman(*run, "python3", "-c", "import os; print(os.getuid(), os.path.exists('/source/tests'))")
        == "1000 False"
    )
    podman.podman("rmi", "localhost/nightbench")
