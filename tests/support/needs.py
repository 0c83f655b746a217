"""A test that lacks something skips and says why. In CI it fails instead."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def need_program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or lacking(f"the program {name}")


def need_shared(path):
    return SHARED / path if (SHARED / path).exists() else lacking(f"../shared/{path}")
