"""Hosts and policies, as the ledger knows them."""

from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Reason, Url
from medledger.api.cli.output import emit

host = Typer(help="Runtime hosts.", no_args_is_help=True)
policy = Typer(help="Published policies. `medledger import` publishes one.", no_args_is_help=True)

Host = Annotated[str, Argument(help="The host's, as `host list` shows it.")]


@host.command("list")
def list_hosts(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Each host that has a key, and when it was last heard."""
    with connect(data, url) as client:
        emit(client.get_all("/v1/hosts", "hosts", as_of=as_of), as_json, views.hosts)


@host.command()
def retire(
    name: Host, reason: Reason, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """End a host's key and tokens."""
    with connect(data, url) as client:
        answer = client.post("/v1/hosts/retire", {"name": name, "reason": reason})
        views.emit_recorded(answer, as_json, f"Retired {name}")


@host.command()
def rekey(
    name: Host,
    public_key: Annotated[
        str, Option(metavar="B64", help="The key that its gate was refused for.")
    ],
    reason: Reason,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Replace a key that a host has lost."""
    with connect(data, url) as client:
        body = {"name": name, "public_key_b64": public_key, "reason": reason}
        answer = client.post("/v1/hosts/rekey", body)
        views.emit_recorded(answer, as_json, f"Rekeyed {name}")


@policy.command("list")
def list_policies(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Every published policy."""
    with connect(data, url) as client:
        emit(client.get_all("/v1/policies", "policies", as_of=as_of), as_json, views.policies)
