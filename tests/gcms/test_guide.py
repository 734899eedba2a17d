import re
import shlex
from pathlib import Path

import pandas as pd

GUIDE = (Path(__file__).parents[2] / "docs/gcms.md").read_text()


def test_the_commands_of_the_guide_run(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL))
    for program, *words in (shlex.split(line, comments=True) for line in script.splitlines()):
        if program == "cd":
            monkeypatch.chdir(*words)
        else:
            arguments = [x for word in words for x in sorted(Path().glob(word)) or [word]]
            assert run_command(*arguments)[0] == 0
    assert pd.read_csv("batch/areas.csv", index_col=0).shape == (30, 4)
