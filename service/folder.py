"""Where a ledger keeps its files."""

import shutil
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
        self.scheduler_lock = path / "scheduler.lock"

    def is_empty(self) -> bool:
        """A fresh volume is empty, whatever its file system keeps there."""
        names = [child.name for child in self.path.iterdir()] if self.path.exists() else []
        return all(name.startswith(".") or name == "lost+found" for name in names)

    def remove_all_but(self, before: set[Path]) -> None:
        """Undo a command that failed."""
        for path in set(self.path.iterdir()) - before:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
