"""Prints what an image holds, as JSON. It runs in the image's Python, and imports none of its packages."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

# The system's libraries that a workload's speed is known to depend on. An image has hundreds of others.
_AFFECTS_SPEED = re.compile(
    r"cuda|cudnn|nccl|cublas|cufft|cusparse|cusolver|nvinfer|nvshmem|tensorrt|blas|lapack|mkl|openmpi|ucx|ibverbs"
    r"|jpeg|malloc|^(libc6|libstdc\+\+6|libgomp1|gcc|g\+\+)$"
)


def debian_packages(status: Path) -> dict[str, str]:
    """Those that are installed according to dpkg's status file, and can affect speed."""
    found = {}
    for paragraph in status.read_text("utf-8", "replace").split("\n\n") if status.exists() else []:
        fields = dict(re.findall(r"^(Package|Status|Version): (.+)", paragraph, re.M))
        if fields.get("Status", "").endswith(" installed") and _AFFECTS_SPEED.search(fields["Package"]):
            found[f"deb:{fields['Package']}"] = fields["Version"]
    return found


def main() -> None:
    installed = runpy.run_path(str(Path(__file__).parents[1] / "worker/packages.py"))["installed"]
    folders = [folder for folder in sys.path if folder != str(Path(__file__).parent) and Path(folder).is_dir()]
    contents = {
        "python": sys.executable,
        "version": sys.version.split()[0],
        "folders": folders,
        "packages": installed(folders) | debian_packages(Path("/var/lib/dpkg/status")),
        "search_paths": {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ},
    }
    print(f"\n{json.dumps(contents)}")  # An image's start-up hooks may have printed half a line.


if __name__ == "__main__":
    main()
