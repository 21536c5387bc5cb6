"""kacflow's reader, which is told nothing, and the writer behind `-o`."""

import kacflow as kac
from kacflow.io import write_table
from sides.files import reading, writing


def read(text, style):
    return reading(text, kac.read_table)


def write(**columns):
    return writing(lambda path: write_table(path, columns))
