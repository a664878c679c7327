"""The docs' examples run and their links hold."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

import bayesmorph
from bayesmorph.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))  # examples/test_guides.py runs their examples


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def test_command_examples_parse(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: Path(value))
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    examples = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("bayesmorph ")]
    assert len(examples) > 10
    for name, *arguments in examples:
        commands.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
def test_links_hold(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_version_is_the_same_everywhere():
    project, citation, changelog = (
        (ROOT / name).read_text("utf-8") for name in ("pyproject.toml", "CITATION.cff", "CHANGELOG.md")
    )
    assert tomllib.loads(project)["project"]["version"] == bayesmorph.__version__
    assert f"\nversion: {bayesmorph.__version__}\n" in citation
    assert re.findall(r"^## (\d\S*)", changelog, re.MULTILINE)[0] == bayesmorph.__version__


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/.]*)`", text)
    folders = ROOT, ROOT / "src" / "bayesmorph"
    assert len(named) > 30
    assert not [name for name in named if not any((folder / name).exists() for folder in folders)]
