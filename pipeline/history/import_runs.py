"""The names of imported runs. Each holds a digest of its file's readings, by which the file is known again."""

import hashlib

import numpy as np
import pandas as pd

from pipeline.formats import Readings

_UNDATED = "import-undated-"
_DIGEST_LENGTH = 8
_COMMIT_LENGTH = 10


def name_runs(readings: Readings, executor: str | None) -> pd.Series:
    """Name each row's run. Each day of a file is one, so that it can be excluded.

    The name ends in the commit, where the day had only one.
    """
    table = readings.table
    digest = _digest(hashlib.sha256(_row_hashes(readings).tobytes()), executor)

    day_of_row, days = pd.factorize(table["time"].dt.floor("D"))
    names = []
    for day, commits in zip(days, table["revision"].groupby(day_of_row).unique(), strict=True):
        name = f"import-{day:%Y%m%d}-{digest}" if readings.dated else _UNDATED + digest
        has_one_commit = len(commits) == 1 and commits[0].isalnum()
        names.append(f"{name}@{commits[0][:_COMMIT_LENGTH]}" if has_one_commit else name)
    return pd.Series(pd.Categorical.from_codes(day_of_row, pd.Index(names)))


def rows_of_earlier_run(readings: Readings, executor: str | None, runs: set[str]) -> int:
    """If an undated file has only grown since it became one of these runs, count the rows that it had then."""
    digests = {run.removeprefix(_UNDATED)[:_DIGEST_LENGTH] for run in runs if run.startswith(_UNDATED)}
    if not digests:
        return 0
    known_rows = 0
    of_rows_so_far = hashlib.sha256()
    for count, row_hash in enumerate(_row_hashes(readings), 1):
        of_rows_so_far.update(row_hash.tobytes())
        if _digest(of_rows_so_far, executor) in digests:
            known_rows = count
    return known_rows


def _row_hashes(readings: Readings) -> np.ndarray:
    columns = ["case", "hardware", "metric", "value"]
    content = readings.table[[*columns, "time"] if readings.dated else columns]
    return pd.util.hash_pandas_object(content, index=False).to_numpy()


def _digest(of_rows: "hashlib._Hash", executor: str | None) -> str:
    whole = of_rows.copy()
    whole.update((executor or "").encode())
    return whole.hexdigest()[:_DIGEST_LENGTH]
