import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from unstir.cli import main
from unstir.io import resume


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data, kept beside the project."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the shared data are not here")
    return path


@pytest.fixture
def run_command(capsys):
    """Run `unstir` in this process; return its exit status and what it wrote to stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, capsys.readouterr().err

    return run


@pytest.fixture
def run_python():
    def run(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def interrupt_after(monkeypatch):
    """Make the next command stop, as if by Ctrl-C, once it has saved `n` items of a batch."""
    save = resume.save_data

    def arm(n):
        saves = count(1)

        def save_and_stop(value, path):
            save(value, path)
            if next(saves) == n:
                raise KeyboardInterrupt

        monkeypatch.setattr(resume, "_SAVE_EVERY", 0)
        monkeypatch.setattr(resume, "save_data", save_and_stop)

    return arm
