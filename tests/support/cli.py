import json
from pathlib import Path
from typing import NamedTuple

import pytest

from medledger.api.cli.main import main


def save(name, document):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text(json.dumps(document))
    return name


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cli:
    """Runs the real command line in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stopped.value.code, *self._capsys.readouterr())
        assert status in (None, outcome.status), outcome
        return outcome
