"""An audit as one HTML page that needs no other file, for a reader who is no engineer."""

from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from medledger.audit.trust import Trust
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_span


def render(report: Document, trust: Trust | None) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"count": "{:,}".format, "span": format_span}
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        report=report, trust=trust, release=version("medledger")
    )
