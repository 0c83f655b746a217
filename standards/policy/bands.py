"""`within_envelope`: a site's fingerprint against an acquisition envelope (section 3.4.10)."""

import sys
from collections.abc import Callable
from typing import Any

_NUMBERS = float, int
_LARGEST = sys.float_info.max
# The specification's own, for an envelope that does not state one.
EDGE_TOLERANCE = 0.25
# A band's states, the gravest first, by the verdict that each gives.
_ROLL_UP = ("outside", "warn:incomplete", "warn:unresolved_at_n", "warn:marginal", "within")


def is_number(value: Any) -> bool:
    """JSON's numbers: not a boolean, NaN or an infinity."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, _NUMBERS)):
        return False
    return bool(-_LARGEST <= value <= _LARGEST)


def verdict(fingerprint: Any, acquisition_envelope: Any) -> str | None:
    """None if the two cannot be compared."""
    return judge_of(acquisition_envelope)(fingerprint)


def is_verdict(found: str, wanted: Any) -> bool:
    """`warn` stands for each of its reasons."""
    return wanted in (found, found.partition(":")[0])


def judge_of(acquisition_envelope: Any) -> Callable[[Any], str | None]:
    """`verdict` for any fingerprint, with the bands checked once."""
    block = acquisition_envelope if isinstance(acquisition_envelope, dict) else {}
    version, bands = block.get("generator_version"), block.get("parameters")
    tolerance = block.get("edge_tolerance", EDGE_TOLERANCE)
    if not (isinstance(version, str) and is_number(tolerance) and 0 <= tolerance <= 1):
        return lambda _: None
    if not (isinstance(bands, list) and bands and all(map(_is_band, bands))):
        return lambda _: None
    limits = [(band, band["name"], band["ci_low"], band["ci_high"]) for band in bands]

    def judge(fingerprint: Any) -> str | None:
        stated = (
            fingerprint.get("feature_vector_version") if isinstance(fingerprint, dict) else None
        )
        if not isinstance(stated, str) or stated != version:
            return None
        features, states = fingerprint.get("features"), {"within"}
        readings = features if isinstance(features, dict) else {}
        for band, name, low, high in limits:
            if type(reading := readings.get(name)) is dict:  # most are plainly within
                least, most = reading.get("ci_low"), reading.get("ci_high")
                if type(least) is type(most) is float and low <= least <= most <= high:
                    continue
            states.add(_state(band, reading, tolerance))
        return min(states, key=_ROLL_UP.index)

    return judge


def _is_interval(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    low, high = value.get("ci_low"), value.get("ci_high")
    return is_number(low) and is_number(high) and low <= high  # type: ignore[operator]


def _is_band(band: Any) -> bool:
    if not _is_interval(band) or not isinstance(band.get("name"), str):
        return False
    return band.get("floor") is None or is_number(band["floor"])


def _state(band: dict[str, Any], reading: Any, tolerance: float) -> str:
    if not _is_interval(reading):
        return "warn:incomplete"
    low, high, site_low, site_high = (
        of[end] for of in (band, reading) for end in ("ci_low", "ci_high")
    )
    grace = tolerance * (high - low)
    edge_low = low - grace if band.get("floor") is None else band["floor"]
    edge_high = high + grace
    if low <= site_low and site_high <= high:
        return "within"
    if site_high < edge_low or site_low > edge_high:
        return "outside"
    if (site_low >= low and site_high <= edge_high) or (site_high <= high and site_low >= edge_low):
        return "warn:marginal"
    return "warn:unresolved_at_n"
