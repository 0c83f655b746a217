"""Webhooks."""

from typing import Annotated

from typer import Argument, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, Data, Json, Url
from medledger.api.cli.output import emit, show, table

webhook = Typer(help="Addresses that hear of passports' states and findings.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The webhook's. It is recorded on the log.")]


@webhook.command()
def add(
    name: Name,
    address: Annotated[str, Argument(help="An https:// URL, or one on loopback.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Add one, and print the secret that signs what it is sent. That cannot be shown again.

    The log records the name and the URL's host. The URL and the secret stay in the database. To add
    the same name and URL again makes a new secret.
    """
    with connect(data, url) as client:
        answer = client.post("/v1/webhooks", {"name": name, "url": address})
        emit(answer, as_json, lambda _: show(answer["secret"]))


@webhook.command()
def remove(name: Name, data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Remove one, with whatever it has not taken yet."""
    with connect(data, url) as client:
        answer = client.post("/v1/webhooks/remove", {"name": name})
        views.emit_recorded(answer, as_json, f"Removed {name}")


@webhook.command("list")
def list_webhooks(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Each one, and how its deliveries are going."""
    with connect(data, url) as client:
        answer = client.get("/v1/webhooks")
    headings = ["Name", "Host", "Waiting", "Failures", "Last error", "Next attempt"]
    rows = (list(hook.values()) for hook in answer["webhooks"])
    emit(answer, as_json, lambda _: table("Webhooks", headings, rows))


@webhook.command()
def deliver(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """One round of deliveries, for cron. A server makes its own."""
    with connect(data, url) as client:
        answer = client.post("/v1/jobs/webhooks")
    emit(answer, as_json, lambda _: show(f"Delivered {answer['delivered']:,}."))
