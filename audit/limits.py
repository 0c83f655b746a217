"""What a verdict does not say, given what the auditor brought."""

from medledger.audit.report import STEPS, Report
from medledger.audit.trust import Trust


def state_limits(report: Report, trust: Trust, *, is_live: bool) -> None:
    facts, anchors = report.facts, report.facts.get("anchors", {})
    asserted = facts.get("asserted_by_operator", {})
    skipped = [name.lower() for step, name in STEPS.items() if step > trust.last_step]
    limits = {
        f"Anything about {', '.join(skipped)}: you asked for fewer steps.": skipped,
        "That the log was not rewritten: every timestamp is the operator's own.": (
            anchors and anchors["trusted"] == anchors["self_issued"]
        ),
        "The time of the entries after the last anchor.": anchors.get(
            "entries_not_yet_timestamped"
        ),
        "That others are shown the same history, and that its end was not cut off: there was no"
        " earlier checkpoint or witness to compare it with.": 3 not in report.summaries,
        "Who signed the passports whose issuers' keys you did not give.": asserted.get("passports"),
        "Who signed the lines of hosts whose keys you did not give.": asserted.get("signed lines"),
        "That a host made the decisions that came unsigned.": asserted.get("unsigned decisions"),
        "That each host's last lines are there: you gave no head from a host.": (
            asserted and not any(held.chains for held in trust.since)
        ),
        "What the erased payloads held, beyond what their erasures say.": facts.get(
            "erased_payloads"
        ),
        "The replays of decisions whose envelopes were left out or erased.": any(
            "envelopes" in what for what in +report.lacking
        ),
        "That SurgEval's and Etalon's results follow from files left out or erased.": any(
            "files" in what for what in +report.lacking
        ),
        "What the server shows its users: only a URL shows that.": not is_live,
        "That the measurements are true, or that nothing was kept off the ledger.": True,
    }
    report.not_established += [text for text, holds in limits.items() if holds]
