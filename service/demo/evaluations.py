"""The demo's real evaluations, which `make demo-results` makes with the harness."""

from importlib.resources import files

from medledger.schemas.canonical import Document, parse_json
from medledger.standards.medeval.tasks import registration


def tasks() -> list[Document]:
    return [registration(one) for one in _documents() if "model_id" not in one]


def runs(model: str) -> list[Document]:
    """The oldest first."""
    own = [one for one in _documents() if one.get("model_id") == model]
    return sorted(own, key=lambda record: record["timestamp"])


def _documents() -> list[Document]:
    found = (files("medledger.service.demo") / "results").iterdir()
    return [parse_json(file.read_bytes()) for file in sorted(found, key=lambda file: file.name)]
