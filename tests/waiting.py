import time


def wait_until(condition, seconds=120, every=0.05):
    """Returns what the condition gave."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(every)
    return answer
