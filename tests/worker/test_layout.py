import subprocess
import sys

FORKS = """
import os
from pipeline.worker import layout
for _ in range(12):
    if os.fork() == 0:
        layout.randomize()
        os.write(1, b"%d " % (id(bytes(100)) % 4096))
        os._exit(0)
    os.wait()
"""


def test_forks_of_one_interpreter_put_their_objects_in_different_places():
    offsets = subprocess.check_output([sys.executable, "-c", FORKS]).split()
    assert len(set(offsets)) > 3
