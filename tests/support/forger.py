"""An operator who holds the key, and writes whatever log it likes as a well-formed bundle."""

import json

from medledger.anchors import builtin
from medledger.anchors.authority import Question
from medledger.ledger.clock import SimulatedClock
from medledger.ledger.events import Drafts
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs import encode_b64, tiles
from medledger.ledger.proofs.entry import NO_PREVIOUS, chain_entries
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tree import leaf_hash, root_of
from medledger.service.export import write_bundle
from medledger.standards.instants import format_instant


class Forger:
    def __init__(self, ledger):
        self._folder = ledger.folder
        self._signer = KeyFile(ledger.folder.key).signers[0]
        self.entries, self.lines = [], []

    def add(self, event_type, payload, when, **overrides):
        drafts = Drafts(event_type, [payload])
        previous = leaf_hash(self.entries[-1]) if self.entries else NO_PREVIOUS
        place = len(self.entries), event_type, "a", format_instant(when)
        entry = json.loads(chain_entries(*place, drafts.hashes, previous)[0][0])
        self.entries.append(json.dumps(entry | overrides, separators=(",", ":")).encode())
        self.lines += drafts.lines

    def copy(self, events):
        for event in events:
            self.add(event.type, event.payload, event.recorded)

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
        return Checkpoint(self._signer.verifier.name, len(self.entries), root).signed_by(
            self._signer
        )

    def bundle(self, out):
        write_bundle(out, self.checkpoint(), self._read)
        return out

    def _read(self, path):
        tile = tiles.Tile.parse(path)
        span = slice(tile.positions.start, tile.positions.stop)
        if tile.folder == tiles.ENTRIES:
            return tiles.pack_entries(self.entries[span])
        if tile.folder == tiles.PAYLOADS:
            return tiles.pack_lines(self.lines[span])
        leaves, each = [leaf_hash(entry) for entry in self.entries[span]], 256**tile.level
        return b"".join(root_of(leaves[at : at + each]) for at in range(0, len(leaves), each))
