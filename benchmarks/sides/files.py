"""What the readers and writers of tables share."""

import sys
from pathlib import Path

PATH = Path(sys.argv[1], "table.csv")  # in the worker's folder


def reading(text, read):
    PATH.write_bytes(text)

    def run(seed):
        frame = read(PATH)
        minutes = frame["date"].to_numpy()[[0, -1]].astype("datetime64[m]").astype(int)
        return minutes.sum() + sum(frame[name].sum() for name in ("full", "short", "count"))

    return run


def writing(write):
    def run(seed):
        write(PATH)
        return PATH.stat().st_size

    return run
