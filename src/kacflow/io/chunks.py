"""Input that is read as it comes: as bytes, as lines, and as JSON lines."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from kacflow.errors import InputError
from kacflow.io.atomic import PathLike

_CHUNK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")
# Numbers stay as they were written, to be read like any other cell.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_chunks(source: PathLike, whole: bool = False) -> Iterator[bytes]:
    """Whatever bytes have come, without waiting for more; or the whole, as one chunk."""
    try:
        is_piped = os.fspath(source) == "-"
        with (
            nullcontext(sys.stdin.buffer)
            if is_piped
            else Path(source).expanduser().open("rb") as file
        ):
            yield from [file.read()] if whole else iter(lambda: file.read1(_CHUNK), b"")  # type: ignore[union-attr]
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from error


def line_batches(chunks: Iterator[bytes]) -> Iterator[list[str]]:
    """The lines that each chunk completes. Bytes that are not text spoil only their own cell."""
    first = next(chunks)
    if first in (b"\xff", b"\xfe"):  # half a byte-order mark
        first += next(chunks, b"")
    is_wide = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8-sig", "surrogateescape")
    text = codecs.getincrementaldecoder(encoding)(errors)
    decoder, rest = io.IncrementalNewlineDecoder(text, translate=True), ""
    for chunk in chain([first], chunks):
        *whole, rest = (rest + decoder.decode(chunk)).split("\n")
        yield [_mended(line) + "\n" for line in whole]
    if rest := rest + decoder.decode(b"", final=True):
        yield [_mended(rest)]


def _mended(line: str) -> str:
    """A line that is not UTF-8 is Windows-1252. A stream cannot wait for more to go by."""
    if not _UNDECODED.search(line):
        return line
    return line.encode(errors="surrogateescape").decode("cp1252", "replace")


def is_json(line: str) -> bool:
    """An object, or an array that is not a [title]."""
    return re.match(r'{\s*"|\[\s*(-?\d|"|null|NaN).*]$', line) is not None


def json_cells(line: str) -> dict[str, Any] | None:
    """Of an object, or of an array by position; None for any other line. A null is empty."""
    try:
        record = _JSON.decode(line)
        items = enumerate(record, 1) if isinstance(record, list) else record.items()
    except (ValueError, AttributeError, RecursionError):
        return None
    return {str(key): "" if value is None else value for key, value in items}
