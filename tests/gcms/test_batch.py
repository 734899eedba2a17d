import json
import logging
import threading

import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

from unstir.engine.parallel.blocks import thread_count, use_threads
from unstir.gcms import simulate
from unstir.gcms.batch import members as batch


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Two samples and a blank that lack some of each other's compounds, and a damaged file."""
    monkeypatch.chdir(tmp_path)
    for seed, (name, areas) in enumerate({"a": [1, 1, 0], "b": [0, 1, 1], "c": [0, 1, 0]}.items()):
        spectra, areas = simulate(3, n_scans=200).spectra, [2e6 * area for area in areas]
        run = simulate(spectra, n_scans=200, apexes=[40, 90, 150], areas=areas, seed=seed).run
        table = pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses)
        table.to_csv(f"{name}.csv")
    (tmp_path / "bad.cdf").write_bytes(b"CDF\x01\0\0")
    (tmp_path / "worse.cdf").write_bytes(b"CDF")
    return tmp_path


def tables(folder):
    return {path.name: path.read_text() for path in folder.glob("*.csv")}


def test_an_unreadable_run_is_left_out(runs, run_command):
    bad = "bad.cdf"
    assert run_command("gcms", "a.csv", "b.csv", "--blank", "c.csv", "-o", "clean")[0] == 0
    status, message = run_command("gcms", "a.csv", bad, "b.csv", "--blank", "c.csv", "-o", "out")
    assert status == 1
    assert "lack 'bad'" in message.splitlines()[-1]
    assert tables(runs / "out") == tables(runs / "clean")
    assert "The sample bad was left out" in (runs / "out/report.html").read_text()
    assert json.loads((runs / "out/run.json").read_text())["chosen"]["runs_left_out"] == ["bad"]


def test_one_readable_run_is_enough(runs, run_command):
    assert run_command("gcms", "bad.cdf", "a.csv", "-o", "out")[0] == 1
    assert pd.read_csv(runs / "out/areas.csv", index_col=0).shape == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.csv b.csv --blank bad.cdf", "cut short"),
        ("a.csv b.csv bad.cdf --blank bad.cdf", "cut short"),
        ("a.csv b.csv --ladder bad.cdf", "cut short"),
        ("bad.cdf --blank c.csv", "cut short"),
        ("bad.cdf worse.cdf --blank c.csv", "None of the runs"),
    ],
)
def test_a_bad_blank_or_ladder_or_no_good_run_stops_it(arguments, cause, runs, run_command):
    status, message = run_command("gcms", *arguments.split(), "-o", "out")
    assert status == 1
    assert cause in message.splitlines()[-1]
    assert not (runs / "out").exists()


@pytest.mark.parametrize(
    ("n_runs", "at_once", "threads_within"), [(2, 1, 6), (6, 2, 3), (20, 4, 2)]
)
def test_a_few_runs_at_a_time_share_the_threads(n_runs, at_once, threads_within):
    together = threading.Barrier(at_once, timeout=60)

    def watched(data, item):
        together.wait()
        return threading.get_ident(), thread_count()

    with use_threads(6):
        seen = set(batch.map_runs(watched, None, range(n_runs), "Runs"))
    assert [threads for _, threads in seen] == [threads_within] * at_once


@pytest.mark.parametrize("n_saved", [2, 6])  # while deconvolving, and while measuring
def test_a_resumed_batch_gives_the_same_files(n_saved, runs, run_command, interrupt_after):
    def files(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".json"}

    arguments = ["gcms", "a.csv", "bad.cdf", "b.csv", "--blank", "c.csv", "-o"]
    assert run_command(*arguments, "whole")[0] == 1
    interrupt_after(n_saved)
    assert run_command(*arguments, "resumed")[0] == 130
    status, message = run_command(*arguments, "resumed")
    assert (status, "resuming, with 2 of" in message) == (1, True)
    assert files(runs / "resumed") == files(runs / "whole")


def test_a_cluster_gives_the_local_result(runs, run_command, monkeypatch):
    arguments = ["gcms", "a.csv", "bad.cdf", "b.csv", "--blank", "c.csv", "-o"]
    assert run_command(*arguments, "local")[0] == 1
    monkeypatch.chdir(runs / "local")  # the worker's folder is not the command's
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster) as client,
        get_task_stream(client) as stream,
    ):
        monkeypatch.chdir(runs)
        monkeypatch.setattr(batch, "read_run", None)  # only the worker can read
        status, message = run_command(*arguments, "sent", "--scheduler", cluster.scheduler_address)
    assert status == 1
    assert "The sample bad was left out" in message
    assert sum("run" in str(task["key"]) for task in stream.data) == 4 + 3 + 3
    assert len(tables(runs / "sent")) == 6
    assert tables(runs / "sent") == tables(runs / "local")
