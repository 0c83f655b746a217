#!/usr/bin/env python3
"""Check a medledger bundle's integrity and time: steps 1 and 2 of docs/format.md.

Written from that page alone, it shares no code with the ledger and needs only Python 3.11 and
OpenSSL 3. Exits 0 if verified, 1 if failed, and 2 if it could not establish either.
"""

import argparse
import hashlib
import json
import os
import re
import stat
import subprocess
import sys
import tempfile
import zipfile
import zlib
from array import array
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, NoReturn

MIB = 1 << 20
SECOND = 10**6  # Times are whole microseconds, so that every comparison is exact.
FOLDERS = ("tile/", "payloads/", "anchors/", "attachments/", "predecessor/")
LITTER = re.compile(r"(^|/)(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]*)\Z")
MEMBERS = {"actor", "payload_hash", "prev_hash", "recorded_utc", "seq", "type", "v"}
TYPES = re.compile(
    r"ledger\.created|key\.rotated|operator\.enrolled|token\.(granted|revoked|confirmed)"
    r"|issuer\.(registered|retired|compromised)|spec\.(proposed|published|superseded)"
    r"|interest\.declared|task\.registered|evaluation\.(recorded|retracted)|heldout\.scored"
    r"|generation\.(sealed|retired)|passport\.(issued|suspended|reinstated|revoked|expired)"
    r"|host\.(registered|rotated|retired|shipped|reported|garbled|forked|missed)|log\.exported"
    r"|policy\.published|decision\.recorded|erasure\.(requested|approved)|payload\.erased"
    r"|attachment\.(erased|read)|hold\.(placed|released)|anchor\.recorded"
    r"|clock\.(confirmed|corrected)|attachment\.stored|passport\.(bound|disqualified)"
    r"|(surgeval|conformance|equivalence|shelf)\.recorded|qualifier\.registered"
    r"|qualification\.(recorded|checked|reviewed)"
)
NUMBER = "(0|[1-9][0-9]{0,19})"
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
ED25519_DER = bytes.fromhex("302a300506032b6570032100")  # What precedes a raw key (RFC 8410).
SELF_ISSUED = b"O=medledger built-in authority (self-issued)"


class UnreadableError(Exception):
    """Nothing can be examined. Lesser doubts are collected, so that none hides a failure."""


def need(condition: Any, failure: str) -> Any:
    """Every failure is a ValueError, as are those of the JSON, base64 and date parsers."""
    if not condition:
        raise ValueError(failure)
    return condition


def get(document: Any, name: str, kind: type) -> Any:
    value = document.get(name) if isinstance(document, dict) else None
    need(type(value) is kind, f"{name} is missing or has the wrong type")
    return value


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def micros(text: str) -> int:
    time = datetime.fromisoformat(text)
    since = time.replace(tzinfo=time.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return since // timedelta(microseconds=1)


def openssl(command: str, **files: bytes) -> bytes | None:
    """Run a command beside the given files. Return its output or its file `out`, or else None."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        # No local settings apply, and the system's certificate store is out of reach.
        env = os.environ | dict.fromkeys(["OPENSSL_CONF", "SSL_CERT_FILE"], os.devnull)
        env["SSL_CERT_DIR"] = folder
        words = ["openssl", *command.split()]
        run = subprocess.run(words, cwd=folder, env=env, input=b"", capture_output=True, timeout=60)
        output = out.read_bytes() if (out := Path(folder, "out")).exists() else run.stdout
    if run.returncode < 0:
        raise UnreadableError("openssl was ended by a signal")
    return None if run.returncode else output


def walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        yield from walk(path) if path.is_dir() and not path.is_symlink() else [path]


class Bundle:
    """The files of a folder or a zip, which is never unpacked."""

    def __init__(self, path: Path) -> None:
        self.zip = zipfile.ZipFile(path) if path.is_file() else None
        self.files: dict[str, tuple[Any, int]] = {}
        self.used: set[str] = set()
        for name, source, size, plain in self.listing(path):
            pure = PurePosixPath(name.replace("\\", "/"))
            if not plain or pure.is_absolute() or ".." in pure.parts or str(pure) in self.files:
                raise UnreadableError(f"{name} is a link, or is otherwise unsafe to read")
            if not name.endswith("/") and not LITTER.search(name):
                self.files[str(pure)] = source, size
        if self.zip and not self.found() and len({n.split("/")[0] for n in self.files}) == 1:
            self.files = {name.partition("/")[2]: file for name, file in self.files.items()}
        if not self.found():
            raise UnreadableError("there is neither a checkpoint nor a tile")

    def listing(self, path: Path) -> Iterator[tuple[str, Any, int, bool]]:
        for info in self.zip.infolist() if self.zip else []:
            plain = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
            # zipfile puts no bound on what the other methods expand to.
            bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            yield info.filename, info, info.file_size, plain and bounded
        for file in [] if self.zip else walk(path):
            meta = file.lstat()
            yield file.relative_to(path).as_posix(), file, meta.st_size, stat.S_ISREG(meta.st_mode)

    def found(self) -> bool:
        return any(name == "checkpoint" or name.startswith("tile/") for name in self.files)

    def size(self, name: str) -> int:
        self.used.add(name)
        return need(self.files.get(name), f"{name} is missing")[1]

    def read(self, name: str, limit: int = MIB) -> bytes:
        need(self.size(name) <= limit, f"{name} is too large")
        source, size = self.files[name]
        try:
            with self.zip.open(source) if self.zip else source.open("rb") as file:
                return file.read(size)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{name} is damaged in the zip") from error


class Key(NamedTuple):
    name: str
    id: bytes
    public: bytes


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes
    note: str


class Handover(NamedTuple):
    old: Key
    new: Key
    position: int
    hash: str


def parse_key(text: str) -> Key:
    match = need(re.fullmatch(r"([^\s+]+)\+([0-9a-f]{8})\+(\S{44})", text), "not a verifier key")
    name, raw = match[1], b64decode(match[3], validate=True)
    key = Key(name, sha256(name.encode() + b"\n" + raw)[:4], raw[1:])
    need(len(raw) == 33 and raw[0] == 1 and key.id.hex() == match[2], "a verifier key is wrong")
    return key


def note_lines(note: str, text: str, what: str) -> tuple[str, ...]:
    match = re.fullmatch(text + r"\n\n(?:— \S+ \S+\n)+", note)
    return need(match, f"a {what} is malformed").groups()


def signed(note: str, key: Key) -> bool:
    text, _, lines = note.partition("\n\n")
    raw = {b64decode(s, validate=True) for s in re.findall(f"— {re.escape(key.name)} (.+)", lines)}
    own = [signature[4:] for signature in raw if signature[:4] == key.id]
    command = "pkeyutl -verify -rawin -pubin -keyform DER -inkey key -in text -sigfile signature"
    files = {"key": ED25519_DER + key.public, "text": text.encode() + b"\n"}
    return bool(own) and all(openssl(command, signature=s, **files) is not None for s in own)


def parse_checkpoint(note: str) -> Checkpoint:
    origin, size, root = note_lines(note, rf"(.+)\n{NUMBER}\n(\S{{43}}=)", "checkpoint")
    return Checkpoint(origin, int(size), b64decode(root, validate=True), note)


def parse_handover(note: Any) -> Handover:
    need(isinstance(note, str), "a handover is not a string")
    text = rf"medledger/handover/v1\n(.+)\n(.+)\n{NUMBER}\n([0-9a-f]{{64}})"
    old, new, position, digest = note_lines(note, text, "handover")
    handover = Handover(parse_key(old), parse_key(new), int(position), digest)
    need(signed(note, handover.old) and signed(note, handover.new), "a handover is not signed")
    return handover


def may_sign(key: Key, head: Checkpoint, chain: list[Handover]) -> bool:
    rotations = [h for h in chain if h.old.name == h.new.name]
    early = any(h.new == key and head.size <= h.position for h in rotations)
    late = any(h.old == key and head.size > h.position + 1 for h in rotations)
    return key.name == head.origin and not early and not late


def tiles(folder: str, count: int) -> Iterator[tuple[str, int, int]]:
    """The name, first item and width of each file that `count` items fill."""
    for first in range(0, count, 256):
        *groups, last = f"{first // 256:,}".split(",")
        name = "".join(f"x{group:0>3}/" for group in groups) + last.zfill(3)
        width = min(256, count - first)
        yield f"{folder}/{name}" + (f".p/{width}" if width < 256 else ""), first, width


def mark(size: int, spans: list[tuple[int, int]]) -> bytearray:
    flags = bytearray(size)
    for first, last in spans:
        start, stop = max(first, 0), min(last + 1, size)
        if start < stop:
            flags[start:stop] = b"\1" * (stop - start)
    return flags


class Log:
    """Step 1 for one log. Of an ordinary entry it keeps a hash, a time and a few flags."""

    def __init__(self, bundle: Bundle, prefix: str, doubts: list[str]) -> None:
        self.bundle, self.prefix, self.doubts = bundle, prefix, doubts
        self.head = parse_checkpoint(bundle.read(prefix + "checkpoint").decode())
        need(self.head.size, "the log is empty")
        self.levels, self.times, self.erasable = [bytearray()], array("q"), bytearray()
        self.no_payload, self.no_attachment = array("q"), array("q")
        self.chain: list[Handover] = []
        self.anchors: dict[int, tuple[Checkpoint, bool]] = {}
        self.targets: set[int] = set()
        self.spans: list[tuple[int, int]] = []
        self.corrected: list[tuple[int, int]] = []
        attached = any(name.startswith(prefix + "attachments/") for name in bundle.files)
        for tile, first, width in tiles("", self.head.size):
            self.read_tile(tile, first, width, attached)

    def lines(self, name: str, width: int) -> list[bytes]:
        *lines, rest = self.bundle.read(name, 256 * (MIB + 1)).split(b"\n", width)
        need(len(lines) == width and not rest, f"{name} does not hold {width} lines")
        return lines

    def read_tile(self, tile: str, first: int, width: int, attached: bool) -> None:
        name, envelopes = self.prefix + "attachments/envelopes" + tile, None
        if attached and self.bundle.size(name) > 256 * MIB:  # The format itself sets no limit.
            self.doubts.append(f"{name} is too large to check")
        elif attached:
            envelopes = self.lines(name, width)
        name, end = self.prefix + "tile/entries" + tile, 0
        data = self.bundle.read(name, 256 * 65537)
        for i, line in enumerate(self.lines(self.prefix + "payloads" + tile, width)):
            start, end = end + 2, end + 2 + int.from_bytes(data[end : end + 2], "big")
            try:
                self.read_payload(first + i, self.read_entry(first + i, data[start:end]), line)
                if envelopes:
                    self.read_attachment(first + i, line, envelopes[i])
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{self.prefix}entry {first + i}: {error}") from error
        need(end == len(data), f"{name} does not hold exactly {width} entries")

    def read_entry(self, seq: int, raw: bytes) -> dict[str, Any]:
        entry = json.loads(raw.decode())
        kind, date = get(entry, "type", str), get(entry, "recorded_utc", str)
        if get(entry, "v", int) <= 1:
            need(entry["v"] == 1 and re.fullmatch(r"[a-z_]+\.[a-z_]+", kind), "a bad v or type")
            canonical = json.dumps(entry, sort_keys=True, separators=(",", ":")).encode()
            need(raw == canonical and entry.keys() == MEMBERS, "it is not a canonical entry")
            need(re.fullmatch(r"[\w.:-]{1,64}", get(entry, "actor", str), re.A), "a bad actor id")
        if (entry["v"] != 1 or not TYPES.fullmatch(kind)) and not self.doubts:
            self.doubts.append(f"{self.prefix}entry {seq} has an unknown version or type")
        previous = self.levels[0][-32:] or bytes(32)
        need(get(entry, "seq", int) == seq, "its seq is not its position")
        need(get(entry, "prev_hash", str) == previous.hex(), "the chain is broken")
        need((kind == "ledger.created") == (seq == 0), "ledger.created must be entry 0 alone")
        need(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", date), "its date is malformed")
        time = micros(date)
        need(not seq or time >= self.times[-1] or kind == "clock.corrected", "its date goes back")
        self.levels[0] += sha256(b"\0" + raw)
        self.times.append(time)
        self.erasable.append(kind in ("decision.recorded", "evaluation.recorded"))
        return entry

    def read_payload(self, seq: int, entry: dict[str, Any], line: bytes) -> None:
        digest = get(entry, "payload_hash", str)
        if line == b"-":
            need(self.erasable[seq], "its payload was removed")
            self.no_payload.append(seq)
            return
        need(sha256(line).hex() == digest, "its payload was changed")
        # The method for a type, if the type bears on steps 1 and 2.
        if TYPES.fullmatch(kind := entry["type"]) and (
            handler := getattr(self, "on_" + kind.replace(".", "_"), None)
        ):
            handler(entry, json.loads(line[33:].decode()))

    def read_attachment(self, seq: int, line: bytes, envelope: bytes) -> None:
        if line == b"-":
            need(envelope in (b"", b"-"), "its attachment outlived its payload")
        elif envelope == b"-":
            self.no_attachment.append(seq)
        elif isinstance(body := json.loads(line[33:].decode()), dict) and "attachment" in body:
            digest = sha256(envelope.replace(b"\x1e", b"\n")).hex()
            need(digest == body["attachment"], "its attachment was changed")
        else:
            need(not envelope, "it has an attachment that its payload does not name")

    def on_ledger_created(self, entry: dict[str, Any], body: Any) -> None:
        need(get(body, "origin", str) == self.head.origin, "its origin is not the checkpoint's")
        self.first_key = parse_key(get(body, "verifier_key", str))
        self.promise = get(get(body, "anchoring", dict), "max_delay_seconds", int) * SECOND
        if get(body, "rules_version", int) != 1:
            self.doubts.append("the rules version is unknown")
        self.recovered: list[Checkpoint] = []
        if "predecessor" in body:
            past = get(body, "predecessor", dict)
            notes = [get(past, name, str) for name in ("surviving", "highest")]
            self.recovered = [parse_checkpoint(note) for note in notes]
            self.chain = [parse_handover(note) for note in get(past, "rotations", list)]
            old, new, position, digest = need(self.chain, "it lists no handover")[-1]
            need(old.name != new.name and new == self.first_key, "no recovery leads to its key")
            right = self.recovered[0].size, sha256("".join(notes).encode()).hex()
            need((position, digest) == right, "the recovery has the wrong position or hash")
            names = [h.old.name for h in self.chain]
            order = [names.index(c.origin) for c in self.recovered if c.origin in names]
            need(len(order) == 2 and order[0] <= order[1], "it recovers another log")
            self.doubts.append(f"entries were lost in a recovery: {get(past, 'reason', str)}")
        self.inherited = self.chain[:-1]

    def on_key_rotated(self, entry: dict[str, Any], body: Any) -> None:
        h = parse_handover(get(body, "handover", str))
        need(h.old.name == h.new.name, "a rotation changes the key's name")
        need((h.position, h.hash) == (entry["seq"], entry["prev_hash"]), "a misplaced handover")
        self.chain.append(h)

    def on_anchor_recorded(self, entry: dict[str, Any], body: Any) -> None:
        name, note = f"{self.prefix}anchors/{entry['seq']}", get(body, "checkpoint", str)
        reply = b64decode(get(body, "reply_b64", str), validate=True)
        for suffix, data in (".checkpoint", note.encode()), (".tsr", reply):
            need(self.bundle.read(name + suffix) == data, f"{name}{suffix} was changed")
        self.anchors[entry["seq"]] = parse_checkpoint(note), get(body, "self_issued", bool)

    def on_payload_erased(self, entry: dict[str, Any], body: Any) -> None:
        need(get(body, "target", int) < entry["seq"], "its target is not an earlier entry")
        self.targets.add(body["target"])

    def on_attachment_erased(self, entry: dict[str, Any], body: Any) -> None:
        for span in get(body, "spans", list):
            need(type(span) is list and [*map(type, span)] == [int, int], "a span is malformed")
            self.spans.append((span[0], span[1]))

    def on_clock_corrected(self, entry: dict[str, Any], body: Any) -> None:
        last = min(get(body, "last_seq", int), entry["seq"] - 1)
        self.corrected.append((get(body, "first_seq", int), last))

    def root(self, first: int, count: int) -> bytes:
        for level, hashes in enumerate(self.levels):  # A tile's hash saves rehashing its leaves.
            if count == 256**level:
                start = first // count * 32
                return bytes(hashes[start : start + 32])
        k = 1 << (count - 1).bit_length() - 1
        return sha256(b"\1" + self.root(first, k) + self.root(first + k, count - k))

    def check_tree(self) -> None:
        size = self.head.size
        while (count := 256 ** len(self.levels)) <= size:
            roots = (self.root(i * count, count) for i in range(size // count))
            self.levels.append(bytearray().join(roots))
        need(self.root(0, size) == self.head.root, f"{self.prefix}checkpoint has another root")
        for level, hashes in enumerate(self.levels):
            for name, first, width in tiles(f"{self.prefix}tile/{level}", len(hashes) // 32):
                right = hashes[first * 32 : (first + width) * 32]
                need(self.bundle.read(name) == right, f"{name} holds a wrong hash")

    def check_keys(self, trusted: Key) -> Key:
        """Return the chain's first key, which is then the one to trust for a predecessor."""
        keys = [self.chain[0].old if self.chain else self.first_key, *(h.new for h in self.chain)]
        need([h.old for h in self.chain] == keys[:-1], "the handovers do not form a chain")
        need(len({key.public for key in keys}) == len(keys), "a key comes twice in the chain")
        need(self.recovered or self.first_key == keys[0], "entry 0 names another key")
        need(trusted in keys, "the given key is not one of this log's")
        for head in [self.head, *self.recovered]:
            good = any(may_sign(k, head, self.chain) and signed(head.note, k) for k in keys)
            need(good, f"no key that may sign {head.origin} at size {head.size} did")
        return keys[0]

    def check_erasures(self) -> None:
        for seq in self.targets:
            need(self.erasable[seq] if seq >= 0 else self.recovered, f"{seq} cannot be erased")
        for seq in self.no_payload:
            need(seq in self.targets, f"{self.prefix}entry {seq}: its payload was removed")
        erased = mark(self.head.size, self.spans)
        for seq in self.no_attachment:
            need(erased[seq], f"{self.prefix}entry {seq}: its attachment was removed")


def check_integrity(bundle: Bundle, key: Key, doubts: list[str]) -> list[Log]:
    """Step 1. Return the log and its predecessors, the newest first."""
    logs: list[Log] = []
    while not logs or logs[-1].recovered:
        log = Log(bundle, "predecessor/" * len(logs), doubts)
        if logs:
            later, size = logs[-1], log.head.size
            need(log.head == later.recovered[0], f"{log.prefix}checkpoint is not the surviving one")
            need(log.chain == later.inherited[: len(log.chain)], "a recovery omits a handover")
            log.targets |= {seq + size for seq in later.targets if seq < 0}
            log.spans += [(a + size, min(b, -1) + size) for a, b in later.spans if a < 0]
        log.check_tree()
        key = log.check_keys(key)
        log.check_erasures()
        logs.append(log)
    for name in sorted(bundle.files.keys() - bundle.used):
        need(not name.startswith(FOLDERS), f"{name} does not belong in the bundle")
    return logs


def check_token(reply: bytes, digest: bytes, roots: bytes) -> tuple[int, bool, bool]:
    """A true token's time, whether it leads to a root, and whether its signer is self-issued."""
    token = need(openssl("ts -reply -in reply -token_out", reply=reply), "no token was granted")
    # Without regard to trust, so that a forgery cannot pass for a stranger's token.
    cms = "cms -verify -noverify -binary -inform DER -in token" + " -certfile roots" * bool(roots)
    info = need(openssl(cms, token=token, roots=roots), "its signature does not hold")
    signer = openssl(f"{cms} -out info -signer out", token=token, roots=roots) or b""
    show = "x509 -in signer -noout -subject -nameopt sep_multiline,esc_ctrl -ext extendedKeyUsage"
    facts = [line.strip() for line in (openssl(show, signer=signer) or b"").splitlines()]
    # `ts -verify` overlooks usages that it does not know, and which hash the imprint claims to be.
    usage = [b"X509v3 Extended Key Usage: critical", b"Time Stamping"]
    need(facts[-2:] == usage, "its signer is not for timestamping alone")
    fields = (openssl("asn1parse -inform DER -in info", info=info) or b"").decode("latin-1")
    need(re.findall(r"d=3 .* OBJECT +:(.*)", fields)[:1] == ["sha256"], "it is not over SHA-256")
    date = need(re.search(r"d=1 .* GENERALIZEDTIME +:(\d{8})([\d.]+Z)", fields), "it has no time")
    time = micros(f"{date[1]}T{date[2]}")
    verify = f"ts -verify -in reply -digest {digest.hex()} -attime {time // SECOND} -partial_chain"
    verify += " -CAfile trusted -untrusted signer"
    if roots and openssl(verify, reply=reply, trusted=roots, signer=signer) is not None:
        return time, True, SELF_ISSUED in facts
    # If it holds once one of its own certificates is trusted, all that it lacks is a root.
    carried = openssl("pkcs7 -inform DER -in token -print_certs", token=token) or b""
    own = [signer, *CERTIFICATE.findall(carried)[:10]]
    true = any(openssl(verify, reply=reply, trusted=c, signer=signer) is not None for c in own)
    need(true, "it is not a valid token over its checkpoint")
    return time, False, SELF_ISSUED in facts


def counted_anchors(log: Log, roots: bytes, corrected: bytearray) -> dict[int, int]:
    """The time of each anchor that counts, by its position."""
    times = {}
    for seq, (head, self_issued) in log.anchors.items():
        try:
            ours = head.origin == log.head.origin and 0 < head.size <= log.head.size
            need(ours and log.root(0, head.size) == head.root, "its checkpoint is not this log's")
            reply = log.bundle.read(f"{log.prefix}anchors/{seq}.tsr")
            time, rooted, built_in = check_token(reply, sha256(head.note.encode()), roots)
        except ValueError as error:
            raise ValueError(f"{log.prefix}entry {seq} is a false anchor: {error}") from error
        if rooted and not (corrected[seq] and (self_issued or built_in)):
            times[seq] = time
    return times


def check_time(log: Log, roots: bytes, args: argparse.Namespace, cover: int | None) -> int | None:
    """Step 2. `cover` is the time of the successor's earliest anchor; return this log's."""
    corrected = mark(log.head.size, log.corrected)
    delay = min(log.promise, 86400 * SECOND) if args.max_delay is None else args.max_delay
    times = counted_anchors(log, roots, corrected)
    if not times:
        log.doubts.append(f"no anchor of {log.head.origin} counts with the given roots")
    log.doubts += [f"a wrong clock dated {log.prefix}entries {a} to {b}" for a, b in log.corrected]
    floor = None
    for seq, time in enumerate(log.times):
        if seq in times:
            floor = times[seq] if floor is None else max(floor, times[seq])
        if floor is not None and not corrected[seq] and time < floor - args.tolerance:
            raise ValueError(f"{log.prefix}entry {seq} is dated before an anchor that precedes it")
    log.present = max([args.at, *times.values()])
    # Backwards, because the anchors that cover an entry also cover all before it.
    pending, doubt = sorted((log.anchors[seq][0].size, time) for seq, time in times.items()), ""
    for seq in reversed(range(log.head.size)):
        while pending and pending[-1][0] > seq:
            cover = pending.pop()[1] if cover is None else min(cover, pending.pop()[1])
        doubt = check_date(log, seq, cover, delay, args, bool(corrected[seq])) or doubt
    log.doubts += [doubt] if doubt else []
    return cover


def check_date(
    log: Log, seq: int, cover: int | None, delay: int, args: argparse.Namespace, corrected: bool
) -> str:
    """Hold an entry to the earliest anchor that covers it, or to the present. Return any doubt."""
    time, name, waits = log.times[seq], f"{log.prefix}entry {seq}", seq not in log.anchors
    if cover is not None:
        need(corrected or time <= cover + args.tolerance, f"{name} is dated after its anchor")
        return f"{name} was anchored late" if waits and cover - time > delay else ""
    if time > log.present + args.tolerance:
        return f"{name} is dated in the future"
    return f"{name} is overdue for an anchor" if waits and args.at - time > delay else ""


def read_text(path: str) -> str:
    with Path(path).open("rb") as file:
        data = file.read(MIB + 1)
    need(len(data) <= MIB, f"{path} is too large")
    return data.decode("utf-8-sig")


def read_roots(paths: list[str], doubts: list[str]) -> bytes:
    roots = b""
    for path in paths:
        try:
            for pem in need(CERTIFICATE.findall(read_text(path).encode()), "no certificate"):
                roots += need(openssl("x509 -in pem", pem=pem), "a malformed certificate")
        except (OSError, ValueError) as error:
            doubts.append(f"cannot use the root {path}: {error}")
    return roots


def audit(args: argparse.Namespace) -> tuple[int, str]:
    try:
        need((openssl("version") or b"").split()[1:2] >= [b"3"], "OpenSSL 3 is needed")
        literal = re.fullmatch(r"\S+\+[0-9a-f]{8}\+\S{44}", text := args.key.strip("\ufeff \r\n"))
        key = parse_key(text if literal else read_text(args.key).strip())
        bundle = Bundle(Path(need(args.bundle, "no bundle was named")))
    except (ValueError, zipfile.BadZipFile) as error:  # These say nothing against the log.
        return 2, str(error)
    doubts: list[str] = []
    logs, cover = check_integrity(bundle, key, doubts), None
    roots = read_roots(args.tsa_root, doubts)
    for i, log in enumerate(logs):
        need(not i or log.times[-1] <= logs[i - 1].times[0], "a log ends after its successor began")
        cover = check_time(log, roots, args, cover)
    if doubts:
        return 2, "; ".join(doubt[:300] for doubt in doubts[:10])
    return 0, f"{logs[0].head.origin}: the integrity and time of {logs[0].head.size} entries"


def finish(code: int, cause: str) -> NoReturn:
    # One line of printable ASCII, without either marker that starts a workflow command.
    safe = re.sub(r"(?<=:):|(?<=#)#", lambda m: f"\\x{ord(m[0]):x}", ascii(cause[:4000])[1:-1])
    print(f"{('VERIFIED', 'FAILED', 'COULD NOT ESTABLISH')[code]}: {safe}")
    sys.exit(code)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        finish(2, message)


def seconds(text: str) -> int:
    need(0 <= float(text) < 1e12, "out of range")
    return round(float(text) * SECOND)


def main() -> NoReturn:
    parser, now = Parser(description=__doc__), datetime.now(UTC).isoformat()
    parser.add_argument("bundle", help="a folder or a zip")
    parser.add_argument("--key", required=True, metavar="VKEY_OR_FILE")
    parser.add_argument("--tsa-root", action="append", default=[], metavar="PEM")
    parser.add_argument("--at", type=micros, default=now, metavar="ISO_TIME", help="the present")
    parser.add_argument("--max-delay", type=seconds, metavar="SECONDS")
    parser.add_argument("--tolerance", type=seconds, default="300", metavar="SECONDS")
    try:
        finish(*audit(parser.parse_args()))
    except ValueError as error:
        finish(1, str(error))
    except (UnreadableError, OSError, RuntimeError, subprocess.TimeoutExpired) as error:
        finish(2, str(error))  # zipfile raises RuntimeError at an encrypted file.


if __name__ == "__main__":
    main()
