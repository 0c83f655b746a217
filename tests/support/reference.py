"""`make reference` writes docs/reference.md, from reference.md beside this file and the code."""

from itertools import groupby
from pathlib import Path
from string import Template

from pydantic import BaseModel, BeforeValidator
from typer import Context
from typer.main import get_command

from medledger.api.cli.main import application
from medledger.api.http.app import create_app
from medledger.api.meanings import FINDINGS
from medledger.service.settings import Settings
from medledger.standards.instants import HOUR, MINUTE, SECOND
from medledger.standards.roles import PERMISSIONS, Permission
from tests.support.needs import ROOT

PAGE = ROOT / "docs/reference.md"

_SHARED = ("--data", "--url", "--json", "--as-of")
_SETTINGS = {
    "database": "The store",
    "standby_database": "Where [heavy reads](operations.md#replicas) go",
    "server.proxies": (
        "The addresses or networks whose `X-Forwarded-Proto` and `X-Forwarded-For` are believed"
    ),
    "allow_plain_http": "Whether tokens may cross a network in the clear",
    "server.drain": ("How long a stopping server says that it is not ready, and still serves"),
    "server.rate_limit": (
        "Requests a second for each token, in each process. A token's [share](#limits) protects"
        " the others at any rate"
    ),
    "server.log_requests": "Whether every request is logged",
    "public_tiles": (
        "Whether `/tile/\u2026` needs no token. Entries show types, times and opaque actors, never"
        " payloads"
    ),
    "queue_limit": "Entries that may wait for a commit",
    "anchoring.interval": (
        "Between anchors while there is news, and never over half the promise. An anchor is not"
        " news"
    ),
    "anchoring.urgent": (
        "From an event on a passport, its grounds or a key to its anchor; and between rounds of"
        " the witnesses"
    ),
    "anchoring.idle": "Between anchors with no news",
    "anchoring.deadline": "One whole exchange with an authority",
    "expiry.interval": (
        "Between runs of the expiry job, looks for silent hosts, and the retention period's"
        " erasures"
    ),
    "webhooks.interval": "Between looks for what webhooks should hear",
    "scrub.interval": "Between scrubs of the next 51,200 entries",
    "server.tls_cert": "A PEM file, found from the data folder. Restart after a renewal",
    "server.tls_key": "The certificate's key, likewise",
    "authorities": "What `init` and `authority add` wrote",
    "witnesses": "What `authority add-witness` wrote",
}


def commands(command=None, name="medledger"):
    """Each by its whole name."""
    command = command or get_command(application())
    if not hasattr(command, "commands"):
        return {name: command}
    below = sorted(command.commands.items())
    return {k: v for own, one in below for k, v in commands(one, f"{name} {own}").items()}


def _command_lines():
    shared, lines = {}, []
    for name, command in commands().items():
        context, own, also = Context(command), [], []
        for parameter in command.params:
            if record := parameter.get_help_record(context):
                line = f"- `{record[0]}` {' '.join(record[1].split())}".rstrip()
                flag = parameter.opts[0]
                is_shared = flag in _SHARED and shared.setdefault(flag, line) == line
                also.append(f"`{flag}`") if is_shared else own.append(line)
        first, *more = (" ".join(part.split()) for part in command.help.split("\n\n"))
        about = "\n\n".join([first + f" Takes {', '.join(also)}." * bool(also), *more])
        lines += ["", f"### {name}", "", about, *[""] * bool(own), *own]
    return ["Many take these:", "", *shared.values(), *lines]


def _route_lines():
    paths = create_app(None).openapi()["paths"]
    routes = [
        (one["tags"][0], path, verb, one) for path in paths for verb, one in paths[path].items()
    ]
    lines = []
    for tag, group in groupby(sorted(routes), lambda route: route[0]):
        lines += ["", f"### {tag}", "", "| Route | Does | Query |", "|---|---|---|"]
        for _, path, verb, route in group:
            about = " ".join(route.get("description", route["summary"]).split())
            query = [f"`{p['name']}`" for p in route.get("parameters", []) if p["in"] == "query"]
            lines.append(f"| `{verb.upper()} {path}` | {about} | {', '.join(query)} |")
    return lines


def _role_lines():
    yield from ["| To | Takes the role `admin`, or |", "|---|---|"]
    for permission in Permission:
        roles = [f"`{r}`" for r, may in PERMISSIONS.items() if permission in may and r != "admin"]
        yield f"| {permission.value.capitalize()} | {', '.join(roles) or 'No other'} |"


def _defaults(model=Settings, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _defaults(type(field.default), f"{name}.")
        elif field.is_required() or field.default in (None, []):
            yield prefix + name, "None"
        elif any(isinstance(one, BeforeValidator) for one in field.metadata):
            units = ((HOUR, "h"), (MINUTE, "m"), (SECOND, "s"))
            size, unit = next(one for one in units if field.default % one[0] == 0)
            yield prefix + name, f"`{field.default // size}{unit}`"
        else:
            yield prefix + name, f"`{str(field.default).lower()}`"


def _setting_lines():
    yield from ["| Setting | Default | Sets |", "|---|---|---|"]
    yield from (f"| `{name}` | {default} | {_SETTINGS[name]} |" for name, default in _defaults())


def _finding_lines():
    for subject, codes in FINDINGS.items():
        yield from ["", f"| {subject} | Means |", "|---|---|"]
        yield from (f"| `{code}` | {meaning} |" for code, meaning in codes.items())


def text():
    parts = {
        "commands": _command_lines(),
        "routes": _route_lines(),
        "roles": _role_lines(),
        "settings": _setting_lines(),
        "findings": _finding_lines(),
    }
    frame = Template(Path(__file__).with_suffix(".md").read_text())
    return frame.substitute({name: "\n".join(lines).strip() for name, lines in parts.items()})


if __name__ == "__main__":
    PAGE.write_text(text())
