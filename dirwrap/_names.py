"""Make users' names, and libraries' errors, fit to show in a message or a report."""

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # invisible, but part of many words


def printable(name: object) -> str:
    """Replace control characters, which could steer a terminal or break an SVG, by escapes."""
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in str(name))


def first_line(error: BaseException) -> str:
    """The first line of an error's message, since some libraries append a whole trace."""
    return str(error).strip().partition("\n")[0]
