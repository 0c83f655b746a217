"""A value as a page shows it. A file or a JSON twin gets the value itself, unrounded."""

from datetime import date
from typing import Any, NamedTuple

from medledger.schemas.text import printable

NOT_MEASURED = "not measured"

_TONES = {
    **dict.fromkeys(["active", "valid", "published", "confirmed", "current"], "good"),
    **dict.fromkeys(["allow", "clean", "verified", "met", "qualified", "independent"], "good"),
    **dict.fromkeys(["reporting", "passed", "re-derived", "added", "sealed"], "good"),
    **dict.fromkeys(["suspended", "defer_to_human", "route_to_fallback", "at-risk"], "warn"),
    **dict.fromkeys(["review_required", "self-issued", "open", "waiting", "only stated"], "warn"),
    **dict.fromkeys(["disabled", "enforce", "changed", "moved", "not_checked"], "warn"),
    **dict.fromkeys(["revoked", "reject", "retracted", "diverged", "differs", "silent"], "bad"),
    **dict.fromkeys(["compromised", "known-contaminated", "requalify", "failed", "removed"], "bad"),
    **dict.fromkeys(["not_qualified", "not_met", "failing"], "bad"),
}
_WORDS = {"defer_to_human": "Defer to a human", "requalify": "Must be requalified"}


class Cell(NamedTuple):
    """`style` is one of the stylesheet's. A state has a `tone`, and a bar its `share` of 1."""

    value: Any
    text: str
    href: str | None = None
    style: str = ""
    tone: str = ""
    share: float | None = None


class Link(NamedTuple):
    text: str
    href: str
    style: str = ""


def cell(value: Any, href: str | None = None) -> Cell:
    if isinstance(value, Cell):
        return value
    if value is None:
        return Cell(None, "\N{EN DASH}", style="none")
    if isinstance(value, bool):
        return Cell(value, "Yes" if value else "No", href)
    if isinstance(value, int | float):
        return Cell(value, f"{value:,}" if isinstance(value, int) else repr(value), href, "number")
    if isinstance(value, list):
        return Cell(value, "", style="list")
    text = str(value)  # a short name is not broken at its hyphens
    return Cell(value, text, href, "whole" * (len(text) < 30 and " " not in text))


def count(number: int, href: str, share_of: int | None = None) -> Cell:
    share = number / share_of if share_of else None
    return Cell(number, f"{number:,}", href if number else None, "number", share=share)


def measure(value: Any, href: str | None = None, places: int = 2, most: float = 0) -> Cell:
    """With `most`, it has a bar."""
    if value is None:
        return Cell(None, NOT_MEASURED, style="number none")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return cell(str(value), href)
    share = min(max(value / most, 0), 1) if most else None
    return Cell(value, f"{value:.{places}f}", href, "number", share=share)


def state(value: str | None, href: str | None = None, tone: str | None = None) -> Cell:
    if value is None:
        return cell(None)
    return Cell(value, in_words(value), href, "state", tone or _TONES.get(value.lower(), "plain"))


def coded(value: str, href: str | None = None) -> Cell:
    return Cell(value, in_words(value), href)


def literal(value: str | None, href: str | None = None) -> Cell:
    return cell(None) if value is None else Cell(value, value, href, "mono")


def digest(value: str | None, href: str | None = None) -> Cell:
    return cell(None) if value is None else Cell(value, value[:12], href, "mono whole")


def day(utc: str | None, href: str | None = None) -> Cell:
    return cell(None) if utc is None else Cell(utc, day_in_words(utc), href, "whole")


def time(utc: str | None, href: str | None = None) -> Cell:
    return cell(None) if utc is None else Cell(utc, time_in_words(utc), href, "whole")


def in_words(code: str) -> str:
    return _WORDS.get(code) or code.replace("_", " ").replace(".", " ").capitalize()


def day_in_words(utc: str) -> str:
    when = date.fromisoformat(utc[:10])
    return f"{when.day} {when:%b} {when.year}"


def time_in_words(utc: str) -> str:
    return f"{day_in_words(utc)}, {utc[11:16]}"


def plain(text: object) -> str:
    """On one line, and with nothing in it that could reorder or hide the text beside it."""
    line = " ".join(str(text).split())
    return line if line.isprintable() else printable(line)
