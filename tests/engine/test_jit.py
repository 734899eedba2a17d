import errno

import pytest
from numba.core.caching import IndexDataCacheFile

from unstir.engine import jit

IMPORTS = [
    "from unstir.part.callee import f",
    "from unstir.part import f",
    "from unstir.part import (\n    other,\n    callee as c,\n)",
    "import unstir.part.callee",
    "def late():\n    from unstir.part.callee import f",
    "from unstir.between import f",
]


def fresh_digest(path):
    jit._digest.cache_clear()
    jit._source.cache_clear()
    return jit._digest(path)


@pytest.mark.parametrize("statement", IMPORTS)
def test_editing_a_callee_changes_the_key(statement, tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_SOURCE_ROOT", tmp_path)
    package = tmp_path / "unstir"
    (package / "part").mkdir(parents=True)
    reexports = statement == "from unstir.part import f"
    (package / "part/__init__.py").write_text("from unstir.part.callee import f" * reexports)
    (package / "part/callee.py").write_text("import unstir.caller\nf = 1")  # a circle
    (package / "between.py").write_text("from unstir.part.callee import f")
    (package / "unrelated.py").write_text("g = 1")
    (caller := package / "caller.py").write_text(statement)
    before = fresh_digest(caller)
    (package / "unrelated.py").write_text("g = 2")
    assert fresh_digest(caller) == before
    (package / "part/callee.py").write_text("import unstir.caller\nf = 2")
    assert fresh_digest(caller) != before


def test_the_key_follows_the_real_engine():
    from unstir.engine.row_solver import row_kernel

    names = {file.name for file in jit._source(jit.Path(row_kernel.__file__))[1]}
    assert {"newton.py", "family_kernels.py", "jit.py"} <= names


def test_a_kernel_runs_when_its_cache_is_on_a_full_disk(monkeypatch):
    attempts = []

    def full(*_):
        attempts.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", full)

    def twice(x):
        return 2 * x

    assert jit.kernel(twice)(21) == 42
    assert attempts
