"""Tables for a person to read."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Lines of a small table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def first_few(lines: list[str], most: int = 8) -> list[str]:
    """For the summary of a result whose table has the rest."""
    return lines[:most] + [f"and {len(lines) - most} more: see to_pandas()"] * (len(lines) > most)
