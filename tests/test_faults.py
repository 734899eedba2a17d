"""Kills, Ctrl-C, a full disk and a folder that cannot be written lose no earlier result."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest

from unstir.errors import InputError
from unstir.io.output import OutputFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses fork, signals and limits")
OLD, NEW = {"a": "old", "b": "old", "c": "old"}, {"b": "new", "c": "new", "d": "new"}


def publish(path, files):
    with OutputFolder(path, "fit", files) as folder:
        for name, text in files.items():
            folder.file(name).write_text(text)
        folder.publish({})


def results(path):
    """The files, and whether a record vouches for them."""
    found = {file.name: file.read_text() for file in path.iterdir() if file.is_file()}
    record = found.pop("run.json", None)
    assert record is None or json.loads(record)["outputs"] == sorted(found)
    return found, record is not None


def snapshot(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


def in_child(action):
    """The exit status of a forked process that does `action`."""
    if not (child := os.fork()):
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def is_killed(step, path, files):
    """Publish, but die before that change to the file system, if there are so many."""
    steps = count()

    def die(event, _):
        if event in ("open", "os.rename", "os.remove", "os.rmdir") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    status = in_child(lambda: (sys.addaudithook(die), publish(path, files)))
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_leaves_one_run_whole(tmp_path):
    outcomes = []
    for step in count():
        publish(path := tmp_path / str(step), OLD)
        if not is_killed(step, path, NEW):
            break
        found, is_vouched = results(path)
        assert found in (OLD, NEW) if is_vouched else len(set(found.values())) < 2
        if not is_vouched:  # the run that clears up is killed too
            is_killed(step % 8 + 3, path, NEW)
        with OutputFolder(path, "fit"):
            pass
        assert results(path) == (NEW if found == NEW and is_vouched else OLD, True)
        assert len(list(path.iterdir())) == 4
        outcomes.append(is_vouched)
    assert outcomes.count(False) >= len(OLD) + len(NEW)


@pytest.mark.parametrize("step", range(8))
def test_a_file_that_cannot_be_moved_undoes_the_exchange(tmp_path, monkeypatch, step):
    publish(tmp_path, OLD)
    before, replace, steps = snapshot(tmp_path), Path.replace, count()

    def refuse_once(source, target):
        if next(steps) == step:
            raise PermissionError("It is open in a spreadsheet.")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_once)
    with pytest.raises(PermissionError):
        publish(tmp_path, NEW)
    assert snapshot(tmp_path) == before


def test_a_second_run_leaves_a_live_one_alone(tmp_path):
    with OutputFolder(tmp_path, "fit") as folder:
        folder.file("a").write_text("first")
        with pytest.raises(InputError, match="Another run is writing"):
            publish(tmp_path, NEW)
        folder.publish({})
    assert results(tmp_path) == ({"a": "first"}, True)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    if not (child := os.fork()):
        (held := OutputFolder(tmp_path, "fit")).__enter__()
        os._exit(held is None)  # as if killed
    os.waitpid(child, 0)
    assert (tmp_path / ".unfinished/owner").exists()
    test_a_second_run_leaves_a_live_one_alone(tmp_path)
    assert not (tmp_path / ".unfinished").exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_folder_without_the_right_to_write():
    def attempt():
        if os.getuid() == 0:
            os.setuid(65534)
        for target in (path, path / "inner"):
            with pytest.raises(InputError, match=r"Cannot write .*: Permission denied"):
                OutputFolder(target, "fit").__enter__()

    with tempfile.TemporaryDirectory() as name:
        publish(path := Path(name), OLD)
        path.chmod(0o555)
        assert in_child(attempt) == 0
        assert results(path) == (OLD, True)


COMMANDS = {
    "deconvolve": ["--reference", "missing"],
    "expression": ["--slide", "missing", "--genes", "A"],
    "assign": ["missing"],
    **{name: [] for name in ("impute", "niches", "factor", "gcms", "cluster")},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_output_path_is_found_before_any_input_is_read(command, tmp_path, run_command):
    (tmp_path / "file").touch()
    status, message = run_command(command, "missing", *COMMANDS[command], "-o", tmp_path / "file/x")
    assert (status, message[:33]) == (1, "Error: Cannot write to the folder")


@pytest.fixture
def analysed(tmp_path, run_command):
    """The arguments that repeat a finished deconvolution, and its folder."""
    assert run_command("demo", "-o", tmp_path)[0] == 0
    inputs = [tmp_path / "simulated" / name for name in ("slide.h5ad", "reference.h5ad")]
    arguments = ["deconvolve", inputs[0], "--reference", inputs[1], "--labels", "cell_type"]
    return [*arguments, "-o", tmp_path], tmp_path


@pytest.mark.parametrize("first_too_large", ["proportions.csv", "deconvolution.h5ad"])
def test_a_full_disk(analysed, first_too_large):
    arguments, path = analysed
    before, room = snapshot(path), (path / first_too_large).stat().st_size - 1000
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    command = [sys.executable, "-c", f"{limit}; from unstir.__main__ import main; main()"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"Error: There is no room left in {path}")
    assert snapshot(path) == before


def test_ctrl_c_does_not_wait_for_a_library(tmp_path, run_command):
    assert run_command("demo", "gcms", "-o", tmp_path)[0] == 0
    before = snapshot(tmp_path)
    endless = """
import itertools, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal
import unstir.gcms
from unstir.__main__ import main
unstir.gcms.analyse = lambda *_, **__: (print(flush=True), any(itertools.repeat(0)))
main()
"""
    command = [sys.executable, "-c", endless, "gcms", "run.csv", "-o", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", -signal.SIGINT)
        finally:
            process.kill()
    with OutputFolder(tmp_path, "gcms"):
        pass
    assert snapshot(tmp_path) == before
