"""`make reference` writes docs/reference.md, from the commands' help and the OpenAPI document."""

from itertools import groupby

from typer import Context
from typer.main import get_command

from medledger.api.cli.main import app
from medledger.api.http.app import create_app
from tests.support.needs import ROOT

PAGE = ROOT / "docs/reference.md"

_SHARED = ("--data", "--url", "--json", "--as-of")
_HEAD = """# Reference

`make reference` generates this page. For a document's or an event's JSON Schema, run
`medledger schema NAME`.
"""


def commands(command=None, name="medledger"):
    """Each by its whole name."""
    command = command or get_command(app)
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
    return ["## Commands", "", "Many take these:", "", *shared.values(), *lines]


def _route_lines():
    paths = create_app(None).openapi()["paths"]
    routes = [
        (one["tags"][0], path, verb, one) for path in paths for verb, one in paths[path].items()
    ]
    lines = ["## Routes", "", "A server describes their bodies and answers at `/docs`."]
    for tag, group in groupby(sorted(routes), lambda route: route[0]):
        lines += ["", f"### {tag}", "", "| Route | Does | Query |", "|---|---|---|"]
        for _, path, verb, route in group:
            about = " ".join(route.get("description", route["summary"]).split())
            query = [f"`{p['name']}`" for p in route.get("parameters", []) if p["in"] == "query"]
            lines.append(f"| `{verb.upper()} {path}` | {about} | {', '.join(query)} |")
    return lines


def text():
    return "\n".join([_HEAD, *_command_lines(), "", *_route_lines(), ""])


if __name__ == "__main__":
    PAGE.write_text(text())
