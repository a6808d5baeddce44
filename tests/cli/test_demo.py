from pathlib import Path

import pytest

pytestmark = pytest.mark.optimised  # it trains through millions of draws


def test_demo(run):
    lines = run("demo").out.splitlines()
    row = next(line for line in lines if line.startswith("NRA at 20%"))
    entropy, paper, auto = map(float, row.split()[-3:])
    assert min(paper, auto) > entropy + 0.1
    assert Path("dirwrap-demo.png").read_bytes().startswith(b"\x89PNG")
