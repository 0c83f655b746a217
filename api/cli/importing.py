"""`medledger import`."""

from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from medledger.api.cli.client import Client, connect
from medledger.api.cli.files import Found, find_files, read_documents
from medledger.api.cli.options import HERE, Data, Json, Url
from medledger.api.cli.output import emit, progress_bar, say, show
from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.kinds import IN_ORDER, kind_of
from medledger.schemas.limits import MAX_BODY_BYTES, BodyGauge
from medledger.schemas.refusals import RefusalError

_DOCUMENTS_PER_REQUEST = 2000


def import_files(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="JSON files, or folders.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record tasks, results, passports, policies, decisions and decision logs, each once."""
    files = find_files(paths)
    with connect(data, url) as client:
        with progress_bar() as progress:
            upload = _Upload(client)
            seen: Counter[bytes] = Counter()
            waiting: dict[str, dict[Path, None]] = {kind: {} for kind in IN_ORDER}
            # The first pass reads every file, and notes which later passes it has anything for.
            waiting[IN_ORDER[0]] = dict.fromkeys(files)
            for kind, paths_now in waiting.items():
                for done, path in enumerate(paths_now):
                    for found in read_documents(path):
                        if (its_kind := kind_of(found.document) or IN_ORDER[0]) == kind:
                            upload.add(found.place, _item(found, seen))
                        elif kind == IN_ORDER[0]:
                            waiting[its_kind][path] = None
                        progress(f"Importing ({upload.seen:,} documents)", done, len(paths_now))
                upload.flush()
        for refused in upload.summary["refused"]:
            say(f"Refused {refused['place']}: {refused['detail']}")
        emit(upload.summary, as_json, _show)
    if upload.summary["refused"]:
        raise Exit(1)


def _item(found: Found, seen: Counter[bytes]) -> bytes | RefusalError:
    """It is held to the body's limits here, or it would take its whole request down with it."""
    try:
        if found.refusal:
            raise found.refusal
        document = canonical_json(found.document)
        digest = sha256(document).digest()[:16]
        item = b'{"document":%s,"occurrence":%d}' % (document, seen[digest])
        BodyGauge().feed(b"[%s]" % item)
    except RefusalError as refusal:
        return refusal
    seen[digest] += 1
    return item


class _Upload:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: list[tuple[str, bytes]] = []
        self._bytes = 0
        self.seen = 0
        self.summary: Document = {"recorded": {}, "known": 0, "findings": [], "refused": []}

    def add(self, place: str, item: bytes | RefusalError) -> None:
        self.seen += 1
        if isinstance(item, RefusalError):
            self._note(place, {"refused": item.problem()})
            return
        is_full = self._bytes + len(item) + 2 > MAX_BODY_BYTES
        if is_full or len(self._waiting) == _DOCUMENTS_PER_REQUEST:
            self.flush()
        self._waiting.append((place, item))
        self._bytes += len(item) + 1

    def flush(self) -> None:
        if self._waiting:
            places, items = zip(*self._waiting, strict=True)
            answer = self._client.post("/v1/imports", b"[%s]" % b",".join(items))
            for place, result in zip(places, answer["results"], strict=True):
                self._note(place, result)
        self._waiting, self._bytes = [], 0

    def _note(self, place: str, result: Document) -> None:
        summary = self.summary
        if "refused" in result:
            summary["refused"].append({"place": place, **result["refused"]})
        elif result["new"]:
            summary["recorded"][result["kind"]] = summary["recorded"].get(result["kind"], 0) + 1
            where = {"place": place, "seq": result["seq"]}
            summary["findings"] += [where | found for found in result["findings"]]
        else:
            summary["known"] += 1


def _show(summary: Document) -> None:
    for found in summary["findings"]:
        show(f"Finding on {found['place']} (entry {found['seq']}): {found['detail']}")
    kinds = [
        f"{n:,} {kind if n == 1 else kind.replace('cy', 'cie') + 's'}"
        for kind, n in sorted(summary["recorded"].items())
    ]
    rest = f"{summary['known']:,} recorded before; {len(summary['refused']):,} refused"
    show(f"Recorded {', '.join(kinds) or 'nothing new'}; {rest}.")
