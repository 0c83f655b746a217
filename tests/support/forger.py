"""An operator who holds the key, and writes whatever log it likes as a well-formed bundle."""

import json
from contextlib import nullcontext
from hashlib import sha256

from medledger.anchors import builtin
from medledger.anchors.authority import Question
from medledger.ledger.clock import SimulatedClock
from medledger.ledger.events import Drafts
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs import encode_b64, tiles
from medledger.ledger.proofs.entry import ERASED, NO_PREVIOUS, chain_entries
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tree import leaf_hash, root_of
from medledger.service.export import write_bundle
from medledger.standards.instants import format_instant


class Forger:
    def __init__(self, ledger):
        self._folder = ledger.folder
        self.signer = KeyFile(ledger.folder.key).signers[0]
        with ledger.service.read() as store:
            self.admin = store.entry(0).actor
        self.entries, self.lines, self.envelopes = [], [], []

    @property
    def last_hash(self):
        return leaf_hash(self.entries[-1]) if self.entries else NO_PREVIOUS

    def add(self, event_type, payload, when, by=None, envelope=b"", **overrides):
        """`payload` may be the text itself. One that says it is `erased` is left out."""
        is_text = isinstance(payload, bytes)
        line = b"0" * 32 + b" " + payload if is_text else Drafts(event_type, [payload]).lines[0]
        place = len(self.entries), event_type, by or self.admin, format_instant(when)
        (entry,), _ = chain_entries(*place, [sha256(line).hexdigest().encode()], self.last_hash)
        if overrides:
            entry = json.dumps(json.loads(entry) | overrides, separators=(",", ":")).encode()
        self.entries.append(entry)
        self.lines.append(ERASED if not is_text and "erased" in payload else line)
        self.envelopes.append(envelope)

    def copy(self, events):
        for event in events:
            self.add(event.type, event.payload, event.recorded, event.actor)

    def cut(self, count=1):
        del self.entries[-count:], self.lines[-count:], self.envelopes[-count:]

    def anchor(self, stamped, recorded=None, checkpoint=None, authority=None):
        question = Question.about(checkpoint or self.checkpoint())
        clock = SimulatedClock(stamped)
        reply = builtin.answer(
            (authority or self._folder).builtin_authority, clock, question.encode()
        )
        payload = {
            "authority": "a public authority, honestly",
            "self_issued": False,
            "checkpoint": question.checkpoint,
            "reply_b64": encode_b64(reply),
            "time_utc": format_instant(stamped),
        }
        self.add("anchor.recorded", payload, recorded or stamped)

    def checkpoint(self):
        root = root_of([leaf_hash(entry) for entry in self.entries])
        return Checkpoint(self.signer.verifier.name, len(self.entries), root).signed_by(self.signer)

    def bundle(self, out, attachments=False):
        write_bundle(
            out, self.checkpoint(), lambda: nullcontext(self._read), attachments=attachments
        )
        return out

    def _read(self, path):
        tile = tiles.Tile.parse(path)
        span = slice(tile.positions.start, tile.positions.stop)
        if tile.folder == tiles.ENTRIES:
            return tiles.pack_entries(self.entries[span])
        if tile.folder in (tiles.PAYLOADS, tiles.ENVELOPES):
            return tiles.pack_lines((self.lines if "pay" in path else self.envelopes)[span])
        leaves, each = [leaf_hash(entry) for entry in self.entries[span]], 256**tile.level
        return b"".join(root_of(leaves[at : at + each]) for at in range(0, len(leaves), each))
