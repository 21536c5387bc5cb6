"""pandas' C parser, which is told the separator, the decimal mark and the spelling of dates."""

from functools import partial

import pandas as pd

from sides.files import reading, writing


def read(text, style):
    return reading(text, partial(pd.read_csv, parse_dates=["date"], **style))


def write(**columns):
    return writing(partial(pd.DataFrame(columns).to_csv, index=False))
