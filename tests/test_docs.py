import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

import unstir
from unstir.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
REFERENCE = TEXTS["reference.md"]
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if "```python" in text])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL)), {})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_leads_to_every_option_of_a_command(name):
    (row,) = [line for line in REFERENCE.splitlines() if line.startswith(f"| `unstir {name}`")]
    linked = [TEXTS[page] for page in re.findall(r"\]\(([^)#]+)", row)]
    text = "\n".join([REFERENCE, *linked])
    options = [p.opts for p in COMMANDS[name].params if p.opts[0].startswith("-")]
    assert [opts for opts in options if not re.search(rf"{opts[0]}(?![\w-])", text)] == []


@pytest.mark.parametrize("module", ["", *unstir._WORKFLOWS])
def test_the_reference_lists_the_public_names(module):
    package = getattr(unstir, module) if module else unstir
    section = REFERENCE.split(f"## `{package.__name__}`\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    listed = set(re.findall(r"`(\w+)`", cells))
    assert set(package.__all__) - set(unstir._WORKFLOWS) - listed == set()
    assert [name for name in listed if not hasattr(package, name)] == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`((?!benchmarks|tests)\w+/[\w/]+\.py)`", TEXTS["architecture.md"])
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src/unstir" / path).exists()] == []
