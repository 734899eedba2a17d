"""A real scheduler and two worker processes, on loopback."""

import logging
import os
import socket
import sys

import dask.base
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from scipy import sparse

from unstir import BestRankNMF, InputError, cytometry, spatial, use_scheduler
from unstir.engine.matrices.passes import map_pass
from unstir.engine.parallel.scheduler import inputs_unchanged, map_anywhere


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_run(client, action):
    with get_task_stream(client) as stream, use_scheduler(client):
        result = action()
    return result, sum("run" in str(task["key"]) for task in stream.data)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_slide_gives_the_local_result(client, tmp_path, on_disk):
    slide, reference = spatial.simulate(2000, 100, 4)
    if on_disk:
        slide.write_h5ad(tmp_path / "slide.h5ad")
        slide = tmp_path / "slide.h5ad"
    local = spatial.deconvolve(slide, reference, "cell_type")
    remote, n_tasks = tasks_run(client, lambda: spatial.deconvolve(slide, reference, "cell_type"))
    assert n_tasks == 4
    pd.testing.assert_frame_equal(remote.proportions, local.proportions, check_exact=True)


@pytest.mark.parametrize(
    ("family", "form"),
    [
        ("poisson", "gaps"),
        ("poisson", "weighted"),
        ("poisson", "sparse"),
        ("gaussian", "dense"),
        ("gaussian", "sparse"),
    ],
)
def test_an_nmf_gives_the_local_result(client, monkeypatch, family, form):
    monkeypatch.setattr("unstir.engine.matrices.passes._SHARES", 2)
    monkeypatch.setattr("unstir.models.nmf.data.weighted_rows._MOST_PLAIN", 0)
    if family == "gaussian":
        monkeypatch.setattr("unstir.engine.matrices.products._WORK_PER_BLOCK", 300_000)
    else:
        monkeypatch.setattr("unstir.engine.row_solver.rows._MOST_BLOCK_ROWS", 100)
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, 2, (601, 2)) @ rng.gamma(1, 2, (2, 523))).astype(float)
    weights = rng.uniform(0.5, 2, 523) if form == "weighted" else None
    counts[5, 5] = np.nan if form == "gaps" else 1
    counts = sparse.csr_array(counts) if form == "sparse" else counts
    model = BestRankNMF(2, family=family, tol=0.1)
    local = model.fit(counts, entry_weights=weights).components_
    _, n_tasks = tasks_run(client, lambda: model.fit(counts, entry_weights=weights))
    assert n_tasks >= 8 * model.n_iter_
    np.testing.assert_array_equal(model.components_, local)


@pytest.mark.parametrize("n_rows", [64, 65, 127, 1000, 4099])
def test_a_worker_is_handed_only_the_share_of_its_block(client, n_rows):
    def work(matrices, within, rows):
        numbers, for_all, nothing = matrices
        return len(numbers), list(numbers[within, 0]), (for_all.shape, nothing)

    matrices = np.arange(n_rows)[:, None], np.ones((1, 3)), None
    block_rows = max(n_rows // 100, 1)
    local = map_pass(work, matrices, block_rows, lambda _, result: result)
    with use_scheduler(client):
        remote = map_pass(work, matrices, block_rows, lambda _, result: result)
    assert [result[1:] for result in remote] == [result[1:] for result in local]
    assert max(result[0] for result in remote) == -(-n_rows // 32)


def test_a_matrix_is_hashed_once_and_a_changed_one_is_sent_again(client, monkeypatch):
    hashed, tokenize = [], dask.base.tokenize
    matrix = np.zeros((4, 2))

    def counting(*values, **options):
        hashed.extend(value for value in values if value is matrix)
        return tokenize(*values, **options)

    def sums():
        return map_anywhere(lambda data, row: data[0][row].sum(), (matrix, None), [0, 1])

    monkeypatch.setattr("dask.base.tokenize", counting)
    with use_scheduler(client):
        with inputs_unchanged():
            assert sums() == sums() == [0, 0]
        assert len(hashed) == 1
        matrix += 1
        assert sums() == [2, 2]


def test_a_cytometry_cohort_gives_the_local_result(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        cytometry.simulate_sample(3000, seed=seed).write_fcs(f"{seed}.fcs")
    cohort = cytometry.Cohort(".")
    model = cytometry.PopulationModel().fit(cohort)
    cytometry.label_cohort(model, cohort, "local.csv")
    assert tasks_run(client, lambda: cytometry.label_cohort(model, cohort, "remote.csv"))[1] == 3
    assert (tmp_path / "remote.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_warnings_and_errors_come_back(client, caplog):
    def work(limit, item):
        logging.getLogger("unstir.test").warning("Saw %d.", item)
        if item > limit:
            raise InputError("Too large.")

    with use_scheduler(client.scheduler.address):
        map_anywhere(work, 5, [1, 2])
        assert [r.message for r in caplog.records if r.name == "unstir"] == ["Saw 1.", "Saw 2."]
        with pytest.raises(InputError, match="Too large"):
            map_anywhere(work, 1, [1, 2])


def test_a_command_whose_worker_is_killed_gives_the_local_files(client, tmp_path, run_command):
    class DiesOnce(WorkerPlugin):
        """In the middle of its second block, so that it takes a finished one with it."""

        blocks = 0

        def transition(self, key, start, finish, **_):
            self.blocks += "run" in str(key) and finish == "executing"
            if self.blocks == 2 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)

    for name, data in zip(("slide", "cells"), spatial.simulate(3000, 100, 4), strict=True):
        data.write_h5ad(tmp_path / f"{name}.h5ad")
    command = "deconvolve", tmp_path / "slide.h5ad", "--reference", tmp_path / "cells.h5ad"
    command += "--labels", "cell_type", "-o"
    assert run_command(*command, tmp_path / "here")[0] == 0
    client.register_plugin(DiesOnce(), "dies")
    assert (
        run_command(*command, tmp_path / "there", "--scheduler", client.scheduler.address)[0] == 0
    )
    client.unregister_worker_plugin("dies")
    assert (tmp_path / "killed").exists()
    for name in ("proportions.csv", "spots.csv", "report.html"):
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()


def test_a_block_that_kills_its_workers(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with use_scheduler(client), pytest.raises(ConnectionError, match="more memory"):
        map_anywhere(lambda _, item: item and os._exit(1), None, [0, 1])


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="pip install dask distributed"), use_scheduler("any"):
        pass


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr("unstir.engine.parallel.scheduler._PATIENCE", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler"), use_scheduler(address):
            pass
