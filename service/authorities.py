"""From what an operator names (a preset, a URL, `local`, `offline`) to authorities with roots."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from asn1crypto import pem

from medledger.anchors.authority import Authority, post
from medledger.anchors.presets import PRESETS
from medledger.anchors.schedule import PUBLIC_SPACING
from medledger.anchors.token import Certificate, read_roots
from medledger.ledger.clock import Clock
from medledger.ledger.disk import write_new
from medledger.ledger.proofs.note import VerifierKey
from medledger.schemas.addresses import is_loopback
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.folder import Folder
from medledger.service.settings import (
    BUILTIN,
    OFFLINE,
    AuthoritySettings,
    Settings,
    load_settings,
    parse_settings,
)
from medledger.standards.instants import SECOND, Instant


class RootNeededError(InvalidError):
    """The operator must say which root to trust; the command line asks, where it can."""


class Choice(NamedTuple):
    name: str
    url: str
    roots: Sequence[Certificate] = ()

    @property
    def roots_file(self) -> str:
        return "local-tsa/root.pem" if self.url == BUILTIN else f"tsa-roots/{self.name}.pem"

    def as_toml(self) -> str:
        values = {"name": self.name, "url": self.url, "roots": self.roots_file}
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in values.items()]
        return "\n[[authorities]]\n" + "".join(lines)

    def install(self, folder: Folder, now: Instant) -> None:
        if self.url == BUILTIN:
            from medledger.anchors import builtin  # slow to import

            builtin.create(folder.builtin_authority, now)
            return
        folder.roots.mkdir(exist_ok=True)
        armoured = [pem.armor("CERTIFICATE", root.dump()) for root in self.roots]
        write_new(folder.path / self.roots_file, b"".join(armoured))


def choose(names: Sequence[str], root_files: Sequence[Path]) -> list[Choice]:
    """The root files go, in order, to the authorities that need one."""
    files = list(root_files)
    choices = [_choose(name, files) for name in names]
    if files:
        raise InvalidError(f"no authority needs {files[0]}", field="--tsa-root")
    return choices


def add_authority(folder: Folder, choice: Choice, now: Instant) -> None:
    if any(known.name == choice.name for known in load_settings(folder).authorities):
        raise ConflictError(f"{folder.settings} already has an authority named {choice.name}")
    addition = choice.as_toml().encode()
    parse_settings(folder.settings.read_bytes() + addition, str(folder.settings))
    choice.install(folder, now)
    with folder.settings.open("ab") as file:
        file.write(addition)


def add_witness(folder: Folder, url: str, key: VerifierKey) -> None:
    if any(known.key == str(key) for known in load_settings(folder).witnesses):
        raise ConflictError(f"{folder.settings} already has this witness")
    quoted = [json.dumps(text, ensure_ascii=False) for text in (url, str(key))]
    addition = "\n[[witnesses]]\nurl = {}\nkey = {}\n".format(*quoted).encode()
    parse_settings(folder.settings.read_bytes() + addition, str(folder.settings))
    with folder.settings.open("ab") as file:
        file.write(addition)


def load_authorities(folder: Folder, settings: Settings, clock: Clock) -> list[Authority]:
    deadline = settings.anchoring.deadline / SECOND
    return [_load(folder, described, deadline, clock) for described in settings.authorities]


def _choose(name: str, files: list[Path]) -> Choice:
    if name.lower() == BUILTIN:
        return Choice(BUILTIN, BUILTIN)
    if preset := PRESETS.get(name.lower()):
        wanted = f"the root {preset.root_name} (SHA-256 {preset.root_sha256})"
        root = preset.known_root() or preset.root_among(_next_roots(name, wanted, files))
        if root is None:
            raise InvalidError(f"the file given for {name} does not hold {wanted}")
        return Choice(name.lower(), preset.url, [root])
    label = OFFLINE if name.lower() == OFFLINE else _label(name)
    url = OFFLINE if label == OFFLINE else name
    return Choice(label, url, _next_roots(name, "its root certificate", files))


def _label(url: str) -> str:
    """Host and port only: the rest of a URL can hold a secret, and names are public."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            name = parts.hostname + (f"-{parts.port}" if parts.port else "")
            return re.sub("[^A-Za-z0-9.-]+", "-", name).strip("-.")
    except ValueError:
        pass
    known = ", ".join([BUILTIN, OFFLINE, *PRESETS])
    raise InvalidError(f"{url!r} is neither an http(s) URL nor one of {known}", field="authority")


def _next_roots(name: str, wanted: str, files: list[Path]) -> list[Certificate]:
    if not files:
        raise RootNeededError(f"{name} needs {wanted}: give the PEM file with --tsa-root")
    return read_roots(files.pop(0))


def _load(folder: Folder, described: AuthoritySettings, deadline: float, clock: Clock) -> Authority:
    roots = read_roots(folder.path / described.roots)
    if described.url == OFFLINE:
        return Authority(described.name, roots, None)
    if described.url == BUILTIN:
        from medledger.anchors import builtin  # slow to import

        answer = partial(builtin.answer, folder.builtin_authority, clock)
        return Authority(described.name, roots, answer, self_issued=True)
    spacing = 0 if is_loopback(urlsplit(described.url).hostname or "") else PUBLIC_SPACING
    return Authority(described.name, roots, partial(post, described.url, deadline), spacing)
