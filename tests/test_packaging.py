"""The version, the citation file and the Makefile."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dirwrap

ROOT = Path(__file__).parents[1]


def test_the_citation_names_this_version():
    citation = (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.findall(r"^version: (.*)", citation, re.M) == [dirwrap.__version__]


def write_python(path, version):
    """A stand-in for Python that claims `version`, and whose environments have an idle pip."""
    path.write_text(
        f"""#!{sys.executable}
import pathlib, sys, types, venv
if sys.argv[1] == "-c":
    sys.version_info, sys.modules["pip"] = {version}, types.ModuleType("pip")
    exec(sys.argv[2])
else:
    venv.main([*sys.argv[3:], "--without-pip"])
    pathlib.Path(".venv/bin/pip").symlink_to({shutil.which("true")!r})
"""
    )
    path.chmod(0o755)


@pytest.fixture
def make(tmp_path):
    """Set up an environment in an empty project, with the Python `./old` or `./new`."""
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    write_python(tmp_path / "old", (3, 9))
    write_python(tmp_path / "new", (3, 11))
    (tmp_path / "pyproject.toml").touch()
    command = ["make", "-B", "-f", ROOT / "Makefile", "VENV=.venv", ".venv/.installed"]
    return lambda python: subprocess.run(
        [*command, f"PYTHON={python}"], cwd=tmp_path, capture_output=True, text=True
    )


def test_make_explains_too_old_a_python_and_then_recovers(make, tmp_path):
    refused = make("./old")
    assert refused.returncode != 0
    assert "needs Python 3.11 or newer, and ./old is 3.9" in refused.stderr
    assert not (tmp_path / ".venv").exists()
    assert make("./new").returncode == 0
    assert (tmp_path / ".venv/.installed").exists()


def test_make_replaces_an_environment_of_too_old_a_python(make, tmp_path):
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(tmp_path / "old")
    (tmp_path / ".venv/pyvenv.cfg").touch()
    assert make("./new").returncode == 0
    assert python.resolve() == Path(sys.executable).resolve()


def test_make_keeps_a_sound_environment_without_being_told_its_python(make, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(tmp_path / "new")
    (tmp_path / ".venv/bin/pip").symlink_to(shutil.which("true"))
    assert make("./old").returncode == 0
    assert (tmp_path / ".venv/bin/python").resolve() == (tmp_path / "new").resolve()
