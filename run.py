"""Set up a private environment in .venv, then run a task in it.

python run.py check       lint, types, import direction and tests
python run.py demo        a simulated slide, ending in a report to open
python run.py ARGS...     any other unstir command
"""

import os
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
TOOLS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
CHECKS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"], ["pytest"]]


def call(tool: str, *arguments: str, cwd: Path | None = None) -> None:
    if status := subprocess.call([TOOLS / tool, *arguments], cwd=cwd):
        sys.exit(status if status > 0 else 128 - status)  # as a shell reports a signal


def install(extra: str = "") -> None:
    """Install the project, unless that was done since pyproject.toml last changed."""
    if not any(ENVIRONMENT.glob("installed*")):  # also if the first attempt was interrupted
        venv.create(ENVIRONMENT, with_pip=True)
    stamp = ENVIRONMENT / f"installed{extra}"
    recipe = (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != recipe:
        sys.stderr.write("Installing unstir into .venv; this happens once.\n")
        call("python", "-m", "pip", "install", "--quiet", "--editable", f".{extra}", cwd=ROOT)
        stamp.write_bytes(recipe)


def check() -> None:
    install("[dev]")
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NUMBA_CACHE_DIR"] = empty_cache
        for command in CHECKS:
            call(*command, cwd=ROOT)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("unstir needs Python 3.11 or later.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback
    if sys.argv[1:] == ["check"]:
        check()
    else:
        install()
        call("unstir", *sys.argv[1:])
