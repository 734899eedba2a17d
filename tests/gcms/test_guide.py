import re
from pathlib import Path


def test_the_examples_of_the_guide_run(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/gcms.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, names)
    assert len(names["result"].compounds) == 12
    assert (tmp_path / "spectra.png").exists()
