"""Users' names, made fit to show."""

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # invisible, but part of many words


def printable(name: object) -> str:
    """Spell out control characters, which would steer a terminal or break an SVG."""
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in str(name))
