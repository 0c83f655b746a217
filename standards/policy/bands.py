"""`within_envelope`: a site's fingerprint against an acquisition envelope (section 3.4.10)."""

import sys
from typing import Any

_NUMBERS = float, int
# The specification's own, for an envelope that does not state one.
EDGE_TOLERANCE = 0.25
# A band's states, the gravest first, by the verdict that each gives.
_ROLL_UP = ("outside", "warn:incomplete", "warn:unresolved_at_n", "warn:marginal", "within")


def is_number(value: Any) -> bool:
    """JSON's numbers: not a boolean, NaN or an infinity."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        return False
    return -sys.float_info.max <= value <= sys.float_info.max


def verdict(fingerprint: Any, acquisition_envelope: Any) -> str | None:
    """None if the two cannot be compared."""
    if not isinstance(fingerprint, dict) or not isinstance(acquisition_envelope, dict):
        return None
    version = acquisition_envelope.get("generator_version")
    tolerance = acquisition_envelope.get("edge_tolerance", EDGE_TOLERANCE)
    bands, features = acquisition_envelope.get("parameters"), fingerprint.get("features")
    stated = fingerprint.get("feature_vector_version")
    if not isinstance(version, str) or not isinstance(stated, str) or stated != version:
        return None
    if not (is_number(tolerance) and 0 <= tolerance <= 1):
        return None
    if not (isinstance(bands, list) and bands and all(map(_is_band, bands))):
        return None
    readings = features if isinstance(features, dict) else {}
    states = {_state(band, readings.get(band["name"]), tolerance) for band in bands}
    return min(states, key=_ROLL_UP.index)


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
