import json
import logging
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from unstir import gcms
from unstir.cli.job import running
from unstir.errors import InputError
from unstir.io.plain_data import load_data, save_data
from unstir.io.resume import lasting_folder, map_resumably


@pytest.fixture
def batch(tmp_path):
    """A command that squares five numbers; it returns those that it had to work on."""
    (tmp_path / "input").mkdir()
    (tmp_path / "input" / "file").write_text("one")

    def command(seed=0, threads=1, bad=None, basis=0):
        worked = []

        def work(parts, item):
            worked.append(item)
            if item == bad:
                raise InputError("Bad.")
            if item == 1:
                logging.getLogger("unstir.test").warning("Item 1 was left out. Odd.")
            (parts / str(item)).touch()
            return np.full(2, item**2)

        described = {
            "inputs": {"in": tmp_path / "input", "side": tmp_path / "input" / "side"},
            "settings": {"seed": seed},
        }
        with (
            running(
                "x", tmp_path / "out", writes=[], threads=threads, quiet=False, **described
            ) as run,
            lasting_folder(None) as parts,
        ):
            squares = map_resumably(
                work,
                parts,
                range(5),
                "Squaring",
                basis,
                lambda item, _: (parts / str(item)).exists(),
            )
            assert np.array(squares).tolist() == [[i**2] * 2 for i in range(5)]
            assert run.record.warnings == ["Item 1 was left out. Odd."]
            run.publish_files({})
        assert [file.name for file in (tmp_path / "out").iterdir()] == ["run.json"]
        return sorted(worked)

    return command


@pytest.fixture
def stopped(batch, interrupt_after):
    interrupt_after(3)
    with pytest.raises(KeyboardInterrupt):
        batch()
    return batch


def test_a_stopped_batch_resumes_and_says_so(stopped, capsys):
    assert stopped(threads=2) == [3, 4]
    assert "Squaring: resuming, with 3 of 5 done." in capsys.readouterr().err


def test_other_settings_start_anew(stopped):
    assert stopped(seed=1) == [0, 1, 2, 3, 4]


def test_another_basis_starts_anew(stopped):
    assert stopped(basis=1) == [0, 1, 2, 3, 4]


def test_a_changed_input_starts_anew(stopped, tmp_path):
    (tmp_path / "input" / "file").write_text("other")
    assert stopped() == [0, 1, 2, 3, 4]


def test_another_processor_starts_anew(stopped, monkeypatch):
    monkeypatch.setattr("unstir.io.resume._processor", lambda: "another")
    assert stopped() == [0, 1, 2, 3, 4]


def test_damaged_or_lost_work_is_done_again(stopped, tmp_path):
    (saved,) = tmp_path.rglob("0.npz")
    saved.write_bytes(saved.read_bytes().replace(b"array", b"arrby"))
    next(tmp_path.rglob("parts*/2")).unlink()
    assert stopped() == [0, 2, 3, 4]


def test_an_error_keeps_earlier_progress(stopped):
    with pytest.raises(InputError):
        stopped(bad=3)
    assert stopped() == [3, 4]


def test_bad_input_leaves_nothing(batch, interrupt_after, tmp_path):
    interrupt_after(9)
    with pytest.raises(InputError):
        batch(bad=3)
    assert not (tmp_path / "out").exists()


def assert_same(a, b):
    assert type(a) is type(b)
    if is_dataclass(a):
        for field in fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, list | tuple | dict):
        for pair in zip(*(x.items() if isinstance(x, dict) else x for x in (a, b)), strict=True):
            assert_same(*pair)
    elif isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b, check_exact=True)
    else:
        dense = (x.toarray() if sparse.issparse(x) else x for x in (a, b))
        np.testing.assert_array_equal(*dense, strict=True)


def test_results_come_back_as_they_were(tmp_path):
    frame = pd.DataFrame({"a": ["x", "y"], "b": [0.1, np.nan], 3: pd.array([1, None], "Int64")})
    odd = {1: (np.float32(0.1), np.inf, None, True), "f": frame, "o": np.array([["a", 1]], object)}
    value = [odd, gcms.deconvolve(gcms.simulate(3).run)]
    save_data(value, tmp_path / "saved")
    assert_same(load_data(tmp_path / "saved"), value)


def test_a_saved_file_names_no_code(tmp_path):
    with pytest.raises(TypeError, match="plain data"):
        save_data(logging.getLogger(), tmp_path / "saved")
    tree = json.dumps(["record", "builtins", "print"]).encode()
    np.savez(tmp_path / "saved", tree=np.frombuffer(tree, np.uint8))
    with pytest.raises(ValueError, match="not plain data"):
        load_data(tmp_path / "saved.npz")
