import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

from unstir.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}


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


def test_every_command_and_option_is_documented():
    manual = "\n".join(TEXTS.values())
    for name, command in typer.main.get_command(app).commands.items():
        assert f"unstir {name}" in manual
        options = [p.opts for p in command.params if p.opts[0].startswith("-")]
        assert [opts for opts in options if not any(opt in manual for opt in opts)] == []
