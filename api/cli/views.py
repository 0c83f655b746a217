"""The API's answers as text for people."""

from collections import Counter

from medledger.api.cli.output import emit, show, table
from medledger.schemas.canonical import Document

_MOST_PROBLEMS = 100


def as_of(answer: Document) -> str:
    return f"as of entry {answer['as_of']['seq']}, {time(answer['as_of']['time'])}"


def authority(anchor: Document) -> str:
    name = anchor.get("authority") or anchor["name"]
    return f"{name} (self-issued)" if anchor["self_issued"] else str(name)


def recorded(answer: Document, what: str) -> None:
    show(f"{what}: entry {answer['seq']}" + ("" if answer["new"] else ", recorded before"))
    for found in answer.get("findings", ()):
        show(f"Finding: {found['detail']}")


def emit_recorded(answer: Document, as_json: bool, what: str) -> None:
    emit(answer, as_json, lambda _: recorded(answer, what))


def ground_ended(answer: Document, what: str) -> None:
    if answer["dry_run"]:
        show("A dry run: nothing was recorded. These passports would be withdrawn.")
    else:
        recorded(answer, what)
        show("These passports, as they stood just before, are withdrawn.")
    exposure(answer["affected"])


def exposure(answer: Document) -> None:
    passports(answer)
    show()
    columns = {"host": "Host", "decisions": "Decisions", "after_withdrawal": "After withdrawal"}
    columns |= {"by_id_only": "By id only"} if answer["by_id_only"] else {}
    listing(answer, "hosts", columns | {"first_day": "First", "last_day": "Last"})


def listing(answer: Document, name: str, columns: dict[str, str]) -> None:
    rows = ([item[column] for column in columns] for item in answer[name])
    table(f"{name.capitalize()} {as_of(answer)}", list(columns.values()), rows)


def evidence(answer: Document) -> str:
    outcomes = Counter(check["outcome"].replace("_", " ") for check in answer["evidence"])
    counted = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    return f"Its results: {counted}. Its ledger head: {answer['ledger_head'].replace('_', ' ')}."


def passports(answer: Document) -> None:
    table(
        f"Passports {as_of(answer)}",
        ["SHA-256", "Passport", "Status", "Expiry", "Why"],
        (
            [p["sha256"][:12], p["passport_id"], p["status"], p["expiry_utc"][:10], _why(p)]
            for p in answer["passports"]
        ),
    )


def passport(answer: Document) -> None:
    show(f"{answer['passport_id']} is {answer['status']} {as_of(answer)}: {_why(answer)}")
    show(f"SHA-256 {answer['sha256']}")
    if bound := answer["qualification"]:
        show("Bound to {run_id} ({state}; {signature}). {note}".format(**bound))
    term = f"{time(answer['issued_utc'])} until {time(answer['expiry_utc'])}"
    table(
        f"Issued by {answer['issuer']}, from {term}",
        ["Entry", "Effective", "Status", "By", "Reason"],
        (
            [c["seq"], time(c["effective_utc"]), c["status"], c["by"], c["reason"]]
            for c in answer["history"]
        ),
        [evidence(answer), *(f"Finding: {found['detail']}" for found in answer["findings"])],
    )


def counts(answer: Document) -> None:
    names = list(answer["groups"][0]) if answer["groups"] else []
    headings = [name.replace("_", " ").capitalize() for name in names]
    rows = (list(group.values()) for group in answer["groups"])
    table(f"{answer['count']:,} decisions {as_of(answer)}", headings, rows)


def decisions(answer: Document) -> None:
    def row(item: Document) -> list[object]:
        said = [item["decision"][name] for name in ("ts", "passport_id", "action", "rule_id")]
        return [item["seq"], item["host"], *said, item["replay"]["outcome"], _codes(item)]

    headings = ["Entry", "Host", "Time", "Passport", "Action", "Rule", "Replay", "Findings"]
    table(f"Decisions {as_of(answer)}", headings, map(row, answer["decisions"]))
    _more(answer)


def entries(answer: Document) -> None:
    rows = (
        [e["seq"], time(e["recorded_utc"]), e["type"], e["actor_name"]] for e in answer["entries"]
    )
    table(f"Entries {as_of(answer)}", ["Entry", "Recorded", "Type", "Actor"], rows)
    _more(answer)


def findings(answer: Document) -> None:
    rows = (
        [entry["seq"], entry["type"], entry["actor_name"], found["code"], detail]
        for entry in answer["entries"]
        for found in entry["findings"]
        for detail in [
            "since resolved: " * found["resolved"]
            + "acknowledged: " * bool(found["acknowledged"])
            + found["detail"]
        ]
    )
    table(f"Findings {as_of(answer)}", ["Entry", "Type", "Actor", "Code", "Detail"], rows)
    if groups := answer["on_decisions"]:
        show()
        counted = ([group["host"], group["finding"], f"{group['count']:,}"] for group in groups)
        table("On decisions, acknowledged or not", ["Host", "Code", "Decisions"], counted)


def finding_codes(meanings: Document) -> None:
    rows = ([on, *row] for on, codes in meanings.items() for row in codes.items())
    table("Findings' codes", ["On", "Code", "Means"], rows)


def hosts(answer: Document) -> None:
    def row(host: Document) -> list[object]:
        states = Counter(chain["state"] for chain in host["chains"])
        heard = max((time(chain["last_heard_utc"]) for chain in host["chains"]), default=None)
        chains = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        return [host["name"], host["public_key_b64"] or "retired", chains, heard]

    headings = ["Name", "Key", "Chains", "Last heard"]
    table(f"Hosts {as_of(answer)}", headings, map(row, answer["hosts"]))


def policies(answer: Document) -> None:
    rows = (
        [p["sha256"], p["name"] + " (example)" * p["example"], p["version"], p["mode"], _codes(p)]
        for p in answer["policies"]
    )
    table(f"Policies {as_of(answer)}", ["SHA-256", "Name", "Version", "Mode", "Findings"], rows)


def anchors(answer: Document) -> list[str]:
    """A line for each authority, then for each witness."""
    lines = [f"{authority(anchor)}: {_anchor_outcome(anchor)}" for anchor in answer["anchors"]]
    return lines + [
        f"{one['witness']}: {one['error'] or 'cosigned'}" for one in answer.get("witnesses", ())
    ]


def health(answer: Document) -> None:
    label = " (simulated)" if answer["simulated"] else ""
    show(f"{answer['origin']}{label}: {answer['status']}, {answer['size']:,} entries")
    show(f"  It signs with {answer['verifier_key']}")
    for problem in answer["problems"]:
        show(f"  {problem}")
    rows = (
        [authority(a), a["last_anchor_utc"] and time(a["last_anchor_utc"]), a["entries_waiting"]]
        for a in answer["authorities"]
    )
    table("Authorities", ["Name", "Last anchor", "Entries waiting"], rows)


def audit(report: Document) -> None:
    subject = f": {report['origin']}" if "origin" in report else ""
    show(report["verdict"].upper() + subject + (" (simulated)" if report.get("simulated") else ""))
    for step in report["steps"]:
        summary = f". {step['summary']}" if step["summary"] else ""
        show(f"  {step['step']}. {step['name']}: {step['outcome']}{summary}")
        problems = [p for p in report["problems"] if p["step"] == step["step"]]
        for problem in problems[:_MOST_PROBLEMS]:
            show(f"     {_problem(problem)}")
        if len(problems) > _MOST_PROBLEMS:
            show(f"     and {len(problems) - _MOST_PROBLEMS:,} more, which --json lists")
    if roots := report.get("anchors", {}).get("roots"):
        show(f"  Timestamps rest on: {', '.join(roots)}")
    if report["problems_not_listed"]:
        show(f"  {report['problems_not_listed']:,} more problems are not listed.")
    if counts := report.get("recorded_findings", {}).get("counts"):
        found = ", ".join(f"{count:,} {code}" for code, count in counts.items())
        show(f"  The log itself records these findings, which are no failure of it: {found}")
    if report["lacking"]:
        causes = ", ".join(f"{what} ({count:,})" for what, count in report["lacking"].items())
        show(f"  Checks that lacked their input: {causes}.")
    if any(cause.endswith("left out") for cause in report["lacking"]):
        show("  To check what was left out, give --attachments to `export`, or with a URL.")


def _problem(problem: Document) -> str:
    text = ": ".join(filter(None, [problem["place"], problem["detail"]]))
    if problem["verdict"] == "accepted":
        return f"{text} (accepted by you)"
    return f"{text} (--accept {problem['accept_as']})" if problem["accept_as"] else text


def _anchor_outcome(anchor: Document) -> str:
    if anchor["outcome"] == "anchored":
        return f"stamped {anchor['size']:,} entries at {time(anchor['time_utc'])}"
    if anchor["outcome"] == "offline":
        return "it is asked through files: use --write-request, then --read-reply"
    return str(anchor.get("error") or "nothing new to stamp")


def _why(passport: Document) -> str:
    codes = _codes(passport)
    return f"{passport['reason']}; findings: {codes}" if codes else str(passport["reason"])


def _codes(item: Document) -> str:
    return ", ".join(found["code"] for found in item["findings"])


def _more(answer: Document) -> None:
    if answer["next_cursor"] is not None:
        show(f"There are more: add --after {answer['next_cursor']}")


def time(instant: str) -> str:
    return f"{instant[:19]}Z"
