"""Steps 4 and 5: the ledger's rules, run again over each log in a scratch database."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, select

from medledger.audit.grounds import Grounds
from medledger.audit.history import check_expiries, check_history
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.runs import ChainEnd, join
from medledger.audit.state import Totals
from medledger.audit.sweep import Sweep, Swept, stretches
from medledger.audit.trust import Progress, Trust
from medledger.ledger.cores import on_every_core
from medledger.projections import tables
from medledger.projections.documents import document
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_span

_FINDINGS_LISTED = 200


def check_meaning(
    logs: Logs, scratch: Path, totals: Totals, trust: Trust, report: Report, progress: Progress
) -> None:
    tally, findings = Counter(totals.tally), Counter(totals.findings)
    chains = {name: ChainEnd(*end) for name, end in totals.chains.items()}
    for log in (log for log in logs.each if log.found.size < log.size):
        with log.placing(report):
            with opened(scratch) as connection:
                if not log.found.size:
                    tables.PROJECTIONS.drop_all(connection)
                    tables.PROJECTIONS.create_all(connection)
                check_history(connection, logs, log, report, progress)
            for span, swept in _sweeps(scratch, logs, log, trust):
                report.absorb(swept.report)
                join(chains, swept.joints, report)
                tally, findings = tally + swept.tally, findings + swept.findings
                totals.heads_met += swept.heads_met
                progress("Replaying decisions", span.stop, log.size)
    totals.tally, totals.findings, totals.chains = tally, findings, dict(chains)
    for held in trust.since:
        for head in (head for head in held.chains if head not in totals.heads_met):
            detail = "the log lacks line {position} of chain {chain}, which its host shipped"
            report.fail(4, detail.format(**head), file=held.name)
    with opened(scratch) as connection:
        check_expiries(connection, logs.newest, trust, report)
        tally = tally + _check_issuers(connection, logs.newest, trust, report)
        _summarise(connection, logs, tally, findings, trust, report)


@contextmanager
def opened(scratch: Path) -> Iterator[Connection]:
    engine = create_engine(URL.create("sqlite", database=str(scratch)), poolclass=NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous=OFF")
        yield connection


def _sweeps(scratch: Path, logs: Logs, log: Log, trust: Trust) -> Iterator[tuple[range, Swept]]:
    @cache
    def grounds() -> Grounds:
        """Each worker opens its own, after the fork."""
        connection = stack.enter_context(opened(scratch))
        return Grounds(connection, trust, has_envelopes=log.reader.bundle.has_attachments)

    with ExitStack() as stack:
        spans = stretches(log)
        swept = on_every_core(lambda span: Sweep(grounds(), logs, log, trust).over(span), spans)
        yield from zip(spans, swept, strict=True)


def _check_issuers(connection: Connection, log: Log, trust: Trust, report: Report) -> Counter[str]:
    """A passport goes by its issuer's registered name, and by the one that it states."""
    tally = Counter[str]()
    names = set(connection.scalars(select(tables.issuers.c.name)))
    for row in connection.execute(select(tables.passports).order_by("seq")).all():
        stated = document(connection, row.sha256)["issuer"]
        names.add(stated["name"])
        pinned = [one for one in trust.issuer_keys if one.names(row.issuer, stated["name"])]
        given = pinned + [one for one in trust.issuer_keys if not one.name]
        is_vouched = stated["public_key_b64"].strip() in [one.public_key_b64 for one in given]
        tally["passports_under_your_keys" if is_vouched else "passports_under_other_keys"] += 1
        if pinned and not is_vouched and (row.seq >= log.found.size or not log.found.size):
            detail = f"signed as {pinned[0].name} by a key that you did not give"
            report.doubt(4, detail, only(row.seq), "issuer-key")
    hosts = connection.scalars(select(tables.actors.c.name).filter_by(role="host")).all()
    for kind, keys, known in ("issuer", trust.issuer_keys, names), ("host", trust.host_keys, hosts):
        for one in (one for one in keys if one.name and not one.names(*known)):
            report.doubt(4, f"you gave a key of {one.name}, and the log has no {kind} of that name")
    return tally


def _summarise(
    connection: Connection,
    logs: Logs,
    tally: Counter[str],
    of_hosts: Counter[str],
    trust: Trust,
    report: Report,
) -> None:
    listed: list[Document] = [
        {"seq": row.seq, **found}
        for row in connection.execute(select(tables.findings).order_by("seq"))
        for found in row.found
    ]
    counts = of_hosts + Counter(found["code"] for found in listed)
    admins = select(tables.actors.c.name).filter_by(is_operator=True, role="admin")
    asserted = {
        "passports": tally["passports_under_other_keys"],
        "signed lines": tally["lines_under_other_keys"],
        "unsigned decisions": tally["unsigned_decisions"],
    }
    report.facts |= {
        "recorded_findings": {
            "counts": dict(counts.most_common()),
            "first": listed[:_FINDINGS_LISTED],
        },
        "asserted_by_operator": asserted,
        "operators": sorted(connection.scalars(admins)),
        "erased_payloads": len(logs.stand_ins),
    }
    report.summarise(4, "roles, issuers' keys and hosts' signatures checked")
    if vouched := tally["passports_under_your_keys"] + tally["lines_under_your_keys"]:
        report.summarise(4, f"passports and lines under keys that you gave: {vouched:,}")
    if parts := [f"{what} ({count:,})" for what, count in asserted.items() if count]:
        report.summarise(4, f"asserted by the operator: {', '.join(parts)}")
    report.summarise(
        5, f"results, passports and {tally['decisions_reviewed']:,} decisions re-derived"
    )
    if count := report.rederived_files:
        report.summarise(5, f"SurgEval and Etalon records re-derived from their files: {count:,}")
    report.summarise(5, f"expiries due {format_span(trust.grace)} before the last entry checked")
