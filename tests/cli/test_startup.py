"""What the executable does before a command runs: its imports, and its cache of programs."""

import os
import subprocess
import sys
import warnings

import jax
import platformdirs
import pytest

import dirwrap
from dirwrap.cli import cache, main
from dirwrap.cli.parser import parse_arguments

SLOW_AND_NEEDLESS = {"matplotlib", "openpyxl", "optax", "scipy.optimize._minimize", "scipy.stats"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")


def test_help_and_version_import_no_numerical_library():
    code = "import sys, dirwrap.cli as c; c.parser.build_parser(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("line", "start"),
    [("--version", f"dirwrap {dirwrap.__version__}\n"), ("--help", "usage: dirwrap")]
    + [
        (f"{name} --help", f"usage: dirwrap {name} ")
        for name in ("demo", "assess", "next", "fit", "certify", "score", "evaluate", "monitor")
    ],
)
def test_every_help_is_printed_and_its_examples_parse(capsys, line, start):
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    out = capsys.readouterr().out
    assert out.startswith(start)
    examples = [one.split()[1:] for one in out.splitlines() if one.startswith("  dirwrap ")]
    assert examples or line == "--version"
    for example in examples:
        assert parse_arguments(example).command == example[0]


def test_no_arguments_print_the_help(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "first steps" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_score_imports_little_reuses_its_programs_and_survives_damage(run, make_table, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    folder = tmp_path / "dirwrap/compiled"

    def score(name):
        line = f"-X importtime -m dirwrap score {name} {name}.csv -o out.csv"
        command = [sys.executable, *line.split()]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        lines = done.stderr.splitlines()
        assert [one for one in lines if not one.startswith("import time:")] == []
        imported = {one.rpartition("|")[2].strip() for one in lines}
        assert "pandas" in imported
        assert not imported & SLOW_AND_NEEDLESS
        return {entry.name: entry.read_bytes() for entry in folder.iterdir()}

    for seed, name in enumerate("ab"):
        make_table(seed=seed).to_csv(f"{name}.csv", index=False)
        run(f"fit {name}.csv -o {name} --reject 0.2")
    first = score("a")
    # An entry is named by a hash of its program. If another wrapper and other rows need no new
    # entry, the programs hold nothing of either.
    assert score("b") == first
    expected = (tmp_path / "out.csv").read_bytes()

    largest = max(first, key=lambda name: len(first[name]))
    (folder / largest).write_bytes(first[largest][:100])
    assert len(score("b")[largest]) > 100
    assert (tmp_path / "out.csv").read_bytes() == expected


@pytest.fixture
def turn_on(monkeypatch, tmp_path):
    """Call `keep_compiled_programs` under some settings of JAX's, and give those it changes."""

    def turn_on(**settings):
        changed = {}
        defaults = {"jax_compilation_cache_dir": None, "jax_enable_compilation_cache": True}
        config = type("Config", (), {"values": defaults | settings, "update": changed.__setitem__})
        monkeypatch.setattr(cache, "jax", type("Jax", (), {"config": config}))
        cache.keep_compiled_programs()
        return changed

    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "dirwrap")
    with warnings.catch_warnings():
        yield turn_on


def test_the_users_own_settings_win(turn_on, monkeypatch, tmp_path):
    assert not turn_on(jax_compilation_cache_dir="elsewhere")
    assert not turn_on(jax_enable_compilation_cache=False)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "5")
    changed = turn_on()
    assert changed["jax_compilation_cache_dir"] == str(tmp_path / "dirwrap/compiled")
    assert "jax_persistent_cache_min_compile_time_secs" not in changed


@posix_only
def test_only_a_private_folder_is_used(turn_on, monkeypatch, tmp_path):
    (tmp_path / "dirwrap").write_text("a file is in the way")
    assert not turn_on()
    (tmp_path / "dirwrap").unlink()
    assert turn_on()
    (folder := tmp_path / "dirwrap/compiled").chmod(0o770)
    assert not turn_on()
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert not turn_on()


def test_a_full_cache_is_emptied(turn_on, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_MOST_BYTES", 10)
    turn_on()
    for size, kept in (10, True), (11, False):
        (entry := tmp_path / "dirwrap/compiled/entry").write_bytes(bytes(size))
        assert turn_on()
        assert entry.exists() == kept


def test_only_the_caches_warnings_are_hidden(turn_on, monkeypatch):
    shown = []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: shown.append(str(message)))
    turn_on()
    for text in "Error writing persistent compilation cache entry for 'f'", "Something else":
        warnings.warn(text, stacklevel=1)
    assert shown == ["Something else"]


def test_main_leaves_its_callers_settings_alone(run, monkeypatch):
    monkeypatch.setattr(cache, "keep_compiled_programs", lambda: pytest.fail("cache turned on"))
    before = dict(jax.config.values)
    assert run("assess absent.csv").status == 1
    assert jax.config.values == before
