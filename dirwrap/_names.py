"""Make users' names, counts, and libraries' errors fit to show in a message or a report."""

from typing import SupportsIndex

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # invisible, but part of many words


def printable(name: object) -> str:
    """Replace control characters, which could steer a terminal or break an SVG, by escapes."""
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in str(name))


def first_line(error: BaseException) -> str:
    """The first line of an error's message, since some libraries append a whole trace."""
    return str(error).strip().partition("\n")[0]


def counted(count: SupportsIndex, one: str, many: str) -> str:
    """A count and the words that agree with it.

    >>> counted(1, "row is", "rows are"), counted(1200, "row is", "rows are")
    ('1 row is', '1,200 rows are')
    """
    return f"{count:,} {one if count == 1 else many}"
