"""What cases are scored under, with this project's strength for each of three severities."""

from collections.abc import Iterable
from typing import NamedTuple

SEVERITIES = (1, 2, 3)

# Section 2.6: these make an image worse.
CORRUPTIONS = {
    "gaussian_noise": (0.04, 0.08, 0.16),
    "shot_noise": (120, 40, 12),
    "defocus_blur": (0.02, 0.04, 0.07),
    "contrast": (0.6, 0.4, 0.2),
    "brightness": (0.1, 0.2, 0.35),
    "pixelation": (0.75, 0.5, 0.3),
    "bit_depth": (4, 3, 2),
}
# Section 2.2, protocol C: these make it different.
REACQUISITIONS = {
    "gamma": (1.25, 1.6, 2.0),
    "window_level": (0.9, 0.75, 0.6),
    "resolution": (0.85, 0.7, 0.5),
    "field_of_view": (0.95, 0.88, 0.8),
    "noise_floor": (0.02, 0.04, 0.08),
}
SITE = "site:"


class Condition(NamedTuple):
    name: str
    severity: int = 0

    def __str__(self) -> str:
        return f"{self.name} {self.severity}" if self.severity else self.name


CLEAN = Condition("clean")


def all_of(family: Iterable[str]) -> list[Condition]:
    return [Condition(name, severity) for name in family for severity in SEVERITIES]
