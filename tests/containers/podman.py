"""A Podman of one's own, and images for it that are made from this machine's files. Nothing is pulled."""

import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

BASE = "localhost/only-python"
_NOT_NEEDED = "site-packages", "test", "idlelib", "tkinter", "lib2to3", "config-3*", "*.opt-?.pyc", "_tkinter*"


def settings(folder):
    """The variables that make Podman keep all it has in this folder, and run where there is no systemd."""
    # Podman lowers its own limit on processes to pid_max, and may not be allowed to raise either limit again.
    processes = int(Path("/proc/sys/kernel/pid_max").read_text())
    if (own_limit := resource.getrlimit(resource.RLIMIT_NPROC)[1]) != resource.RLIM_INFINITY:
        processes = min(processes, own_limit)
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    (folder / "containers.conf").write_text(f"""
        [containers]
        default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
        netns = "none"
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        lock_type = "file"
        tmp_dir = "{folder}/tmp"
        """)
    (folder / "storage.conf").write_text(f"""
        [storage]
        driver = "overlay"
        graphroot = "{folder}/images"
        runroot = "{folder}/run"
        """)
    (folder / "registries.conf").touch()  # With none to search, a short name leads nowhere.
    return {
        "CONTAINERS_CONF": f"{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
        "CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf",
    }


def podman(*arguments, **options):
    done = subprocess.run(["podman", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def containers():
    return podman("ps", "--all", "--format={{.Names}} {{.Status}}").splitlines()


def remove_all(folder):
    podman("rm", "--all", "--force", "--time=0")
    podman("rmi", "--all", "--force")
    subprocess.run(["umount", folder / "images/overlay"], capture_output=True)  # Podman mounts it on itself.


def add_programs(root, programs):
    """Copy these files of this machine below `root`, with the libraries that they load."""
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for file in {*map(str, programs), *re.findall(r"(/\S+) \(0x", listed)}:
        copy = root / os.path.normpath(file).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def add_python(root):
    """Copy this machine's Python, with no package, to /usr/local below `root`."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    prefix = root / "usr/local"
    shutil.copytree(library, prefix / "lib" / library.name, ignore=shutil.ignore_patterns(*_NOT_NEEDED))
    (prefix / "lib" / library.name / "site-packages").mkdir()
    (prefix / "bin").mkdir()
    shutil.copy(python, prefix / "bin/python3")
    # Only the libraries stay at this machine's paths, so nothing there can pass for the image's Python.
    extensions = [file for file in library.glob("lib-dynload/*.so") if not file.name.startswith("_tkinter")]
    # Wheels may count on these libraries being in any Linux.
    known = subprocess.run(["ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    libraries = re.findall(r"=> (/\S+/lib(?:stdc\+\+|gcc_s|pthread|dl|rt|util|resolv|z)\.so\.\d+)$", known, re.M)
    add_programs(root, [python, *extensions, *libraries])
    for file in [python, *extensions]:
        (root / file.relative_to("/")).unlink()
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def import_folder(root, name, *changes):
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        subprocess.run(["tar", "-C", root, "-cf", archive.name, "."], check=True)
        podman("import", "--quiet", *(f"--change={change}" for change in changes), archive.name, name)


def build_base(root):
    """An image that has a Python and nothing else, not even a shell. Its entry point must never run."""
    add_python(root)
    import_folder(root, BASE, "ENV PATH=/usr/local/bin", "ENV FROM_THE_IMAGE=yes", "ENTRYPOINT /no/such/server")


def build_with_kernels(name, version, seconds=0.0):
    """The base image with one package, `kernels`, whose function `run` takes that long."""
    site = f"/usr/local/lib/{Path(sysconfig.get_path('stdlib')).name}/site-packages"
    with tempfile.TemporaryDirectory() as folder:
        about = Path(folder, f"site/kernels-{version}.dist-info")
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: kernels\nVersion: {version}\n")
        (about.parent / "kernels.py").write_text(
            f"import time\ndef run(threads=1):\n    time.sleep({seconds} / threads)\n"
        )
        Path(folder, "Containerfile").write_text(f"FROM {BASE}\nCOPY site {site}\n")
        podman("build", "--quiet", "--pull=never", "--tag", name, folder)
