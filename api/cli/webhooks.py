"""Webhooks."""

from typing import Annotated

from typer import Argument, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, Data, Json, Url
from medledger.api.cli.output import emit, show, table

webhook = Typer(help="Addresses that hear of passports' states and findings.", no_args_is_help=True)


@webhook.command()
def add(
    name: str,
    address: Annotated[str, Argument(help="An https:// URL.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Add one, and print the secret that signs what it is sent. That cannot be shown again."""
    with connect(data, url) as client:
        answer = client.post("/v1/webhooks", {"name": name, "url": address})
        emit(answer, as_json, lambda _: show(answer["secret"]))


@webhook.command()
def remove(name: str, data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Remove one, with whatever it has not taken yet."""
    with connect(data, url) as client:
        answer = client.post("/v1/webhooks/remove", {"name": name})
        emit(answer, as_json, lambda _: views.recorded(answer, f"Removed {name}"))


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
