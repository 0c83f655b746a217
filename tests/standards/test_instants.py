import pytest

from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import format_instant, parse_instant, parse_span


@pytest.mark.parametrize(
    "text",
    [
        "2026-07-31T09:00:00Z",
        "2026-07-31t09:00:00z",
        "2026-07-31T11:00:00+02:00",
        "2026-07-31 09:00",
    ],
)
def test_one_instant_in_many_spellings(text):
    assert format_instant(parse_instant(text)) == "2026-07-31T09:00:00.000000Z"


@pytest.mark.parametrize(
    ("instant", "text"),
    [(-1, "1969-12-31T23:59:59.999999Z"), (1_500_000.0, "1970-01-01T00:00:01.500000Z")],
)
def test_an_instant_before_1970_or_reckoned_in_floats_is_shown_whole(instant, text):
    assert format_instant(instant) == text


def test_the_ends_of_time_can_be_shown():
    assert format_instant(parse_instant("9999-12-31T23:59:59-10:00")).startswith("9999-12-31")
    assert format_instant(parse_instant("0001-01-01T00:00:00+10:00")).startswith("0001-01-01")


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (0.5, 0.5), ("15m", 900), ("PT15M", 900), ("P2D", 172_800)]
)
def test_lengths_of_time(text, seconds):
    assert parse_span(text) == seconds * 1_000_000


@pytest.mark.parametrize("text", ["P3M", "1y", "-5m", "", "soon"])
def test_a_month_is_never_taken_for_a_minute(text):
    with pytest.raises(InvalidError):
        parse_span(text)
