"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """Control characters spelled out, so that they cannot steer a terminal or forge a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
