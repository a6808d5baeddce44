"""The benchmark of every function and command leaves none out."""

import inspect

import dirwrap
from benchmarks import features
from dirwrap.cli.parser import _commands


def test_every_public_function_and_command_is_timed():
    source = inspect.getsource(features)
    public = [name for name in dirwrap.__all__ if inspect.isfunction(getattr(dirwrap, name))]
    names = [*public, *dirwrap.random.__all__, *dirwrap.plots.__all__, *_commands()]
    names.remove("demo")  # which takes no input, and is among the targets
    assert [one for one in names if f'"{one}' not in source and f'.{one}"' not in source] == []
