"""Where the private Postgres gets its programs."""

import asyncio
import logging
import os
from pathlib import Path

from filelock import FileLock

from pipeline import paths
from pipeline.errors import SetupError

MAJOR_VERSION = 17  # a cluster opens only with the major version that made it

log = logging.getLogger(__name__)


def postgres_bin() -> Path:
    """The folder that holds Postgres' programs. They are installed at first use, unless the user names a folder."""
    if chosen := os.environ.get("NIGHTBENCH_POSTGRES_BIN"):
        if not Path(chosen, "initdb").exists():
            raise SetupError(f"NIGHTBENCH_POSTGRES_BIN: there is no initdb in {chosen}")
        return Path(chosen).resolve()
    # For root the server runs as another user, to whom root's own cache is closed.
    folder = Path("/var/cache/nightbench") if os.geteuid() == 0 else paths.cache()
    prefix = folder / f"postgresql-{MAJOR_VERSION}"
    if not (prefix / "installed").exists():
        umask = os.umask(0o022)
        try:
            with FileLock(folder / "postgresql.lock"):
                if not (prefix / "installed").exists():
                    log.info("Installing Postgres %d from conda-forge", MAJOR_VERSION)
                    asyncio.run(_install(prefix))
                    os.sync()  # or a power cut could leave the mark, and half of the programs
                    (prefix / "installed").touch()
        finally:
            os.umask(umask)
    return prefix / "bin"


async def _install(prefix: Path) -> None:
    import rattler

    downloads = paths.cache() / "conda"
    try:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"postgresql={MAJOR_VERSION}"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, cache_dir=downloads, show_progress=False)
    except Exception as error:
        raise SetupError(
            f"could not install Postgres from conda-forge ({error}); "
            "set NIGHTBENCH_POSTGRES_BIN to a folder that holds initdb, or NIGHTBENCH_DATABASE_URL to a server"
        ) from error
