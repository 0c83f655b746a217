"""Every route, who may call it, and an address at which it answers."""

import httpx

from tests.support.console import addresses
from tests.support.ledgers import ISSUER

READERS = "evaluator issuer host board auditor"
OF_RESULTS = "evaluator issuer board auditor"
# Besides the admin, who may do everything. None means that no token is needed.
WHO_MAY = {
    "GET /checkpoint": None,
    **dict.fromkeys(["GET /healthz", "GET /livez", "GET /readyz"], None),
    "GET /metrics": "metrics",
    "GET /v1/doctor": "",
    "GET /v1/schemas/{name}": None,
    "POST /v1/decisions": "host",
    "GET /v1/decisions": "host board auditor",
    "GET /v1/decisions/counts": "host board auditor",
    "GET /v1/decisions/{seq}/envelope": "auditor",  # another host's
    "GET /v1/decisions/fhir": "host board auditor",
    "GET /v1/decisions/{seq}/explanation": "board auditor",  # another host's
    "POST /v1/backtests": "host board auditor",
    **{
        f"GET /v1/backtests/{{seq}}{rest}": "board auditor"
        for rest in ("", "/progress", "/changes")
    },
    "GET /v1/events": "board auditor",
    "POST /v1/findings/acknowledge": "board",
    **dict.fromkeys(["GET /v1/webhooks", "POST /v1/webhooks", "POST /v1/webhooks/remove"], ""),
    "POST /v1/jobs/webhooks": "",
    "POST /v1/evaluations": "evaluator",
    "GET /v1/evaluations": OF_RESULTS,
    "GET /v1/leaderboards": OF_RESULTS,
    "GET /v1/evaluations/{sha256}": OF_RESULTS,
    "POST /v1/evaluations/{sha256}/retract": "evaluator board",
    "GET /v1/leaderboards/classes": OF_RESULTS,
    "GET /v1/leaderboards/changes": OF_RESULTS,
    "GET /v1/report-card": OF_RESULTS,
    "GET /v1/generations": OF_RESULTS,
    "POST /v1/generations": "evaluator board",
    "POST /v1/generations/results": "evaluator",
    "POST /v1/generations/retire": "board",
    "GET /v1/specs": OF_RESULTS,
    "POST /v1/specs/propose": "board",
    "POST /v1/specs/publish": "board",
    "POST /v1/specs/supersede": "board",
    "GET /v1/interests": OF_RESULTS,
    "POST /v1/interests": "board",
    "GET /v1/tasks": OF_RESULTS,
    "POST /v1/tasks": "evaluator board",
    "POST /v1/issuers/retire": "board",
    "POST /v1/issuers/compromise": "board",
    "GET /v1/exposure": "board auditor",
    "GET /v1/passports/dossier": "issuer",
    "GET /v1/passports/expiring.ics": READERS,
    "POST /v1/passports": "issuer",
    "GET /v1/passports": READERS,
    "GET /v1/passports/expiring": READERS,
    "GET /v1/passports/{sha256}": READERS,
    "POST /v1/passports/{sha256}/{change}": "board",
    "POST /v1/imports": "evaluator issuer host board",
    "POST /v1/policies": "host board",
    "GET /v1/policies": READERS,
    "GET /v1/policies/{sha256}": READERS,
    "POST /v1/hosts/runs": "host",
    "POST /v1/hosts/keys": "host",
    "POST /v1/hosts/rekey": "",
    "POST /v1/hosts/retire": "",
    "GET /v1/hosts": "board auditor",
    "GET /v1/findings": "board auditor",
    "GET /v1/whoami": f"{READERS} scheduler metrics",
    "GET /v1/entries": "board auditor",
    "GET /v1/entries/{seq}": "board auditor",  # another host's
    "GET /v1/consistency": READERS,
    "GET /v1/anchors": "board auditor",
    "POST /v1/exports": "auditor",
    "GET /tile/{path}": "auditor",
    "GET /payloads/{path}": "auditor",
    "GET /attachments/{path}": "auditor",
    "GET /predecessor/{path}": "auditor",
    "GET /v1/receipts": "auditor",
    "GET /v1/checkpoints/witnessed": None,
    "POST /v1/checkpoints/seen": READERS,
    "GET /v1/erasures": "board auditor",
    "POST /v1/erasures": "board",
    "POST /v1/erasures/approve": "board",
    "POST /v1/holds": "board",
    "POST /v1/holds/release": "board",
    "POST /v1/key/rotate": "",
    "POST /v1/jobs/scrub": "",
    "POST /v1/tokens/confirm": "",
    "POST /v1/files": "evaluator",
    "GET /v1/files/{sha256}": "auditor",
    **dict.fromkeys(
        [
            f"GET /v1/surgeval/{path}"
            for path in ("results", "results/{sha256}", "leaderboards", "ranking", "conformance")
        ]
        + [f"GET /v1/qualifications{path}" for path in ("", "/keys", "/compare", "/{sha256}")],
        OF_RESULTS,
    ),
    "POST /v1/qualifications/keys": "",
    "POST /v1/qualifications/review": "board",
    "POST /v1/qualifications/bind": "board",
    "POST /v1/qualifications/{sha256}/checks": "evaluator board",
    "POST /v1/tokens": "",
    "POST /v1/tokens/revoke": "",
    "GET /v1/tokens": "board auditor",
    "POST /v1/issuers": "",
    "GET /v1/issuers": OF_RESULTS,
    "POST /v1/clock/confirm": "",
    "POST /v1/jobs/anchor": "scheduler",
    "POST /v1/anchors/request": "scheduler",
    "POST /v1/anchors/reply": "scheduler",
    "POST /v1/jobs/expire": "scheduler",
    "POST /v1/jobs/rebuild": "",
}
# Under /console, by the same rule. A page's twins and files go with it.
PAGES = {
    "": f"{READERS} scheduler metrics",
    **dict.fromkeys(["/passports", "/passports/{sha256}", "/calendar", "/search"], READERS),
    **dict.fromkeys(["/policies", "/policies/{sha256}", "/policies/compare", "/panel"], READERS),
    **dict.fromkeys(["/leaderboards", "/leaderboards/compare", "/results", "/model"], OF_RESULTS),
    **dict.fromkeys(["/heldout", "/versions", "/interests"], OF_RESULTS),
    **dict.fromkeys(["/surgeval", "/surgeval/{sha256}"], OF_RESULTS),
    **dict.fromkeys(["/qualifications", "/qualifications/{sha256}"], OF_RESULTS),
    **dict.fromkeys(["/decisions", "/decisions/list", "/decisions/fhir"], "host board auditor"),
    **dict.fromkeys(["/entries", "/findings", "/report", "/hosts"], "board auditor"),
    **dict.fromkeys(["/anchors", "/roles", "/erasures"], "board auditor"),
    # Of a result.
    **dict.fromkeys(["/entries/{seq:position}", "/entries/{seq:position}/receipt"], OF_RESULTS),
    # Another host's.
    "/decisions/{seq:position}": "board auditor",
    "/backtests/{seq:position}": "board auditor",
    "/backtests/{seq:position}/decisions": "board auditor",
}
# Pages whose form can also be posted.
ACTIONS = {
    "/backtests": "host board auditor",
    "/entries/{seq:position}/retract": "evaluator board",
    "/passports/{sha256}/{verb}": "board",
    "/heldout/retire": "board",
    "/findings/acknowledge": "board",
    **{f"/erasures/{verb}": "board" for verb in ("request", "approve", "hold", "release")},
}
# These show nothing of the ledger, and need no token. Each has the status that it answers.
OPEN = {
    "GET /openapi.json": 200,
    "GET /docs": 200,
    "GET /docs/oauth2-redirect": 200,
    "GET /static-offline-docs/{path}": 404,
    "GET /console/static/{path}": 404,
    "GET /console/sign-in": 200,
    "POST /console/sign-in": 401,
    "POST /console/sign-out": 303,
    "GET /console/{rest:path}": 404,
}
CONSOLE = {
    "GET /": PAGES[""],
    **{f"GET /console{path}": who for path, who in (PAGES | ACTIONS).items()},
    **{f"POST /console{path}": who for path, who in ACTIONS.items()},
}

# As a browser sends with a form of the console's own.
OWN_SITE = {"Sec-Fetch-Site": "same-origin", "Origin": "http://127.0.0.1"}


def address_of(route, at):
    """With what the route needs to answer 200, if the history holds that."""
    path = route.split()[1]
    if route in CONSOLE:
        return addresses(at).get(path.removeprefix("/console"), path)
    values = {"seq": at.backtest if "backtests" in path else at.decision, "name": "decision"}
    digests = {"evaluations": at.record, "policies": at.policy, "qualifications": at.qualification}
    digests |= {"files": at.job, "surgeval": at.job}
    values["sha256"] = next((one for noun, one in digests.items() if noun in path), at.passport)
    folders = {"/tile/{path}": "0/", "/attachments/{path}": "envelopes/"}
    values |= {"change": "revoke", "path": folders.get(path, "") + "000.p/1"}
    query = {
        "/v1/consistency": {"from": 1},
        "/v1/events": {"follow": False},
        "/v1/exposure": {"passport": at.passport},
        "/v1/leaderboards/changes": {"since": 1},
        "/v1/passports/dossier": {"model_id": "rival-1", "key": ISSUER["public_key_b64"]},
        "/v1/qualifications/compare": {"left": at.qualification, "right": at.qualification},
        "/v1/receipts": {"passport": at.passport},
        "/v1/report-card": {"model_id": "rival-1"},
        "/v1/surgeval/ranking": {"shelf": "none"},
    }
    return str(httpx.URL(path.format(**values), params=query.get(path)))


def with_query(address, **query):
    return str(httpx.URL(address).copy_merge_params(query))


def forms_of(http, address):
    """A page, its twins, and each of its tables as a file."""
    yield from (with_query(address, format=one) for one in ("html", "json", "shown"))
    twin = http.get(with_query(address, format="json"))
    is_twin = twin.is_success and "content-disposition" not in twin.headers
    tables = list(twin.json()["tables"]) if is_twin else ["any"]
    yield from (with_query(address, format="csv", table=table) for table in tables)
    yield from (with_query(address, format="jsonl", table=table) for table in tables[:1])
