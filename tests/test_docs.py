import ast
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap
from dirwrap.cli import main

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"sampling", "random", "metrics"},
    {"rows", "black_box"},
    {"wrapper", "assessment", "toy"},
    {"decisions"},
    {"data"},
    {"workflows"},
    {"plots", "report", "results", "estimator"},
    {"cli", "__main__"},
]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_examples_run_and_python_decides_as_the_commands_do(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = {
        "positive": ["great", "lovely", "superb", "fun"],
        "negative": ["awful", "dull", "poor"],
    }
    things = ["film", "book", "meal", "song", "game", "trip", "hotel", "phone", "chair", "talk"]
    rows = [(f"a {w} {thing}", label) for thing in things for label in words for w in words[label]]
    table, rng = pd.DataFrame(rows, columns=["text", "label"]), np.random.default_rng(0)
    table.assign(
        prediction=table.label.mask(rng.random(70) < 0.4, "positive"),
        confidence=rng.uniform(0.5, 1, 70).round(2),
        label=table.label.mask(rng.random(70) < 0.2),
    ).to_csv("answers.csv", index=False)

    text, names = (ROOT / page).read_text("utf-8"), {}
    with jax.numpy_dtype_promotion("standard"):  # as users have it, and as Optax needs it
        exec("".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    assert 0 < names["rejected"].mean() < 0.5
    for line in re.findall(
        r"^dirwrap ([^#\n]*)", "".join(re.findall(r"```sh.*?```", text, re.S)), re.M
    ):
        assert main(line.split()) == 0
    commands, python = pd.read_excel("decisions.xlsx"), names["decisions"]
    assert 0 < python.rejected.mean() < 0.5
    assert list(commands.rejected) == list(python.rejected)
    np.testing.assert_allclose(commands.uncertainty, python.uncertainty, atol=1e-6)


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in dirwrap.__all__ if f"`{name}" not in reference] == []


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.M)
        return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_imports_run_one_way():
    def layer(part):
        return next((i for i, names in enumerate(LAYERS) if part.removesuffix(".py") in names), -1)

    for path in (ROOT / "dirwrap").rglob("*.py"):
        own = layer(path.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dirwrap."):
                assert layer(node.module.split(".")[1]) <= own, f"{path} imports {node.module}"
