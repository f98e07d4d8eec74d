"""What release 0.1.0 stored, and the ways in which a user brings it to today's nightbench. See record.py."""

import json
import platform
import shutil
import subprocess
import venv
from pathlib import Path

from pipeline.store.binaries import postgres_bin
from tests.upgrade.record import HARDWARE

STORED = Path(__file__).with_name("0.1.0")
RECORDED_PYTHON = json.loads((STORED / "results/good.json").read_text())["software"]["python"]


def succeeded(reply):
    assert reply.status == 0, reply.out + reply.err
    return reply


def read_views(nightbench, names):
    """Return the rows of each view, by its name. One query reads them all, as each command takes time to start."""
    columns = ", ".join(f"(SELECT coalesce(json_agg(v), '[]') FROM {name} v) AS {name}" for name in names)
    [views] = succeeded(nightbench("sql", "--json", f"SELECT {columns}")).json["rows"]
    return views


def released_views():
    """Return the rows that the release itself showed."""
    [views] = json.loads((STORED / "views.json").read_text())["rows"]
    return views


def write_suite(folder):
    """Write the suite as it stood on the last night, with its empty environment."""
    shutil.copytree(STORED / "suite", folder, dirs_exist_ok=True)
    venv.create(folder / ".venv", symlinks=True)


def hardware_here(nightbench, folder):
    """Return the hardware model that a night of the suite records on this machine."""
    succeeded(nightbench("measure", "--case", "infer", "--out", folder / "probe"))
    [result] = (folder / "probe").glob("*.json")
    return json.loads(result.read_text())["hardware"]["model"]


def as_if_recorded_here(text, hardware):
    """Put this machine's hardware model and Python version in place of the recorded ones."""
    return text.replace(HARDWARE, hardware).replace(f'"{RECORDED_PYTHON}"', f'"{platform.python_version()}"')


def as_sql(backup):
    """Return all that a backup holds, as a script."""
    to_script = [postgres_bin() / "pg_restore", "--no-owner", "--no-privileges", "--file=-", backup]
    return subprocess.run(to_script, stdout=subprocess.PIPE, text=True, check=True).stdout


def load_store(url, hardware):
    """Fill an empty database as the release would have left it on this machine. The next command migrates it."""
    script = as_sql(STORED / "store.dump")
    # A backup leaves out the grants on the views. Without this record, the next command makes both again.
    script += "DELETE FROM nightbench.migration WHERE name LIKE 'views %';"
    load = [postgres_bin() / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(load, input=as_if_recorded_here(script, hardware), stdout=subprocess.DEVNULL, text=True, check=True)
