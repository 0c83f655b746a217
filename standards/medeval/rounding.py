"""How far a published number may be from the one that was computed."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any


def rounding_error(numbers: Iterable[float], fewest_places: int) -> float:
    """Half a unit in the last place to which these numbers were published.

    JSON drops trailing zeros, so the longest of them tells the place.
    """
    places = [-int(Decimal(repr(number)).as_tuple().exponent) for number in numbers]
    return 0.5 * 10.0 ** -max([fewest_places, *places]) + 1e-6


def agree(stated: float | None, derived: float | None, slack: float) -> bool:
    if stated is None or derived is None:
        return stated is derived
    return abs(stated - derived) <= slack


def settled(number: float) -> float:
    """Rounded, so that equal scores tie whatever the last bits of a float say."""
    return round(float(number), 6)


def all_settled(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: all_settled(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(all_settled, value))
    return settled(value) if isinstance(value, float) else value
