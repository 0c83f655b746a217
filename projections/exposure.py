"""Who relied on a passport, a result or an issuer's key, and how often once it was withdrawn."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from medledger.projections import access, heldout
from medledger.projections.evaluations import find_result
from medledger.projections.facts import latest
from medledger.projections.kinds import DecisionFilter
from medledger.projections.passport_evidence import resting_on
from medledger.projections.passports import Standing, changes_of, require_passport, standings
from medledger.projections.tables import passports
from medledger.projections.tally import Tally
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.standards.instants import NEVER, format_instant
from medledger.standards.passport import withdrawals

_FIGURES = ("decisions", "after_withdrawal", "by_id_only")


def of_passport(view: View, sha256: str) -> Document:
    return exposure(view, [require_passport(view.connection, view.size, sha256)])


def of_evaluation(view: View, sha256: str) -> Document:
    connection, size = view.connection, view.size
    if not (
        find_result(connection, size, sha256) or heldout.attempts(connection, size, sha256=sha256)
    ):
        raise NotFoundError(f"the ledger holds no result {sha256}")
    retraction = latest(connection, size, "evaluation.retracted", sha256)
    since = [range(retraction.recorded, NEVER)] if retraction else []
    return exposure(view, _resting_on(view, "result", sha256), lambda _: since)


def of_issuer_key(view: View, public_key_b64: str) -> Document:
    registered = access.find_issuer(view.connection, public_key_b64)
    if registered is None or registered[1] >= view.size:
        raise NotFoundError("no issuer has this key")
    return exposure(view, _resting_on(view, "key", public_key_b64))


def exposure(
    view: View,
    relied_on: Sequence[Standing],
    withdrawn: Callable[[Standing], list[range]] | None = None,
) -> Document:
    """Decisions go by their own times. `withdrawn` takes the place of each passport's own spans.

    One that names no digest, and whose id could not be resolved, may have been on any passport
    with that id. It is counted apart, as `by_id_only`.
    """
    hosts: dict[str, Document] = defaultdict(lambda: dict.fromkeys(_FIGURES, 0) | {"days": set()})

    def add(figure: str, tally: Tally) -> None:
        for (host, day), count in tally.by("host", "day").items():
            hosts[host][figure] += count
            hosts[host]["days"].add(day)

    whole = Tally.of(view, DecisionFilter())
    used = whole.where(whole.kinds.among("passport_sha256", (one.sha256 for one in relied_on)))
    add("decisions", used)
    named = whole.kinds.among("passport_id", (one.passport_id for one in relied_on))
    add("by_id_only", whole.where(named & whole.kinds.among("passport_sha256", [None])))
    periods = list(_while_withdrawn(view, used, relied_on, withdrawn))
    for period in periods:
        hosts[period["host"]]["after_withdrawal"] += period["decisions"]
    listed = [
        {"host": name, **{figure: host[figure] for figure in _FIGURES}}
        | {"first_day": min(host["days"]), "last_day": max(host["days"])}
        for name, host in sorted(hosts.items())
    ]
    return view.answer(
        **{figure: sum(host[figure] for host in listed) for figure in _FIGURES},
        hosts=listed,
        withdrawals=periods,
        passports=[one.describe(view.time) for one in relied_on],
    )


def _while_withdrawn(
    view: View,
    used: Tally,
    relied_on: Sequence[Standing],
    withdrawn: Callable[[Standing], list[range]] | None,
) -> Iterator[Document]:
    last_days = dict(sorted(used.by("passport_sha256", "day")))
    for one in (one for one in relied_on if one.sha256 in last_days):
        own = withdrawals(changes_of(view.connection, one.seq, view.size), one.expiry)
        for span in withdrawn(one) if withdrawn else own:
            since = format_instant(span.start)
            if since[:10] <= last_days[one.sha256]:
                tally = Tally.of(view, DecisionFilter(since=span.start, until=span.stop))
                during = tally.where(tally.kinds.among("passport_sha256", [one.sha256]))
                until = None if span.stop == NEVER else format_instant(span.stop)
                period = {"passport_sha256": one.sha256, "since_utc": since, "until_utc": until}
                for (host,), count in sorted(during.by("host").items()):
                    yield period | {"host": host, "decisions": count}


def _resting_on(view: View, kind: str, name: str) -> list[Standing]:
    return standings(
        view.connection, view.size, passports.c.seq.in_(resting_on(view.size, kind, name))
    )
