import ast
import re
from pathlib import Path

import pytest

import dirwrap

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"sampling", "metrics"},
    {"rows", "black_box"},
    {"wrapper", "assessment", "toy"},
    {"decisions"},
    {"data"},
    {"workflows"},
    {"plots", "report", "results"},
    {"cli", "__main__"},
]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)), names)
    assert 0 < names["rejected"].mean() < 0.5


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in dirwrap.__all__ if f"`{name}" not in reference] == []


def test_every_link_leads_to_a_file():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_imports_run_one_way():
    def layer(part):
        return next((i for i, names in enumerate(LAYERS) if part.removesuffix(".py") in names), -1)

    for path in (ROOT / "dirwrap").rglob("*.py"):
        own = layer(path.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dirwrap."):
                assert layer(node.module.split(".")[1]) <= own, f"{path} imports {node.module}"
