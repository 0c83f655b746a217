"""Where a ledger keeps its files."""

from pathlib import Path

DEFAULT_FOLDER = "medledger-data"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "medledger.toml"
        self.key = path / "log.key"
        self.verifier_key = path / "log.vkey"
        self.builtin_authority = path / "local-tsa"
        self.builtin_root = self.builtin_authority / "root.pem"
        self.roots = path / "tsa-roots"
        self.last_checkpoint = path / "last-checkpoint.json"
        self.shown_checkpoint = path / "shown-checkpoint.json"
        self.scrub_state = path / "scrub.json"
        self.scheduler_lock = path / "scheduler.lock"

    def is_empty(self) -> bool:
        """A fresh volume is empty, whatever its file system keeps there."""
        names = [child.name for child in self.path.iterdir()] if self.path.exists() else []
        return all(name.startswith(".") or name == "lost+found" for name in names)
