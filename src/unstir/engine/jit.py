"""The only place that calls numba's compiler, so that all kernels share options and caching."""

import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.typing.templates import infer_global

import unstir

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_SOURCE_ROOT = Path(unstir.__file__).parents[1]
_PROJECT_IMPORT = re.compile(
    r"^ *(?:from|import) (unstir[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE
)
_callees: list[Any] = []  # numba holds them by weak references only
# Not all of fastmath: likelihoods produce infinities, and NaN must stay detectable.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a serial entry point that Python calls. It releases the GIL and is cached."""
    return _entry_point(function, OPTIONS)


def lean_kernel(function: Function) -> Function:
    """A `kernel` that allocates and returns no array, and so needs no reference counting."""
    return _entry_point(function, {**OPTIONS, "_nrt": False})


def routine(function: Function) -> Function:
    """Make an allocation-free function callable from kernels. In Python it runs as written."""
    return _callee(function, forceinline=False)


def inline(function: Function) -> Function:
    """A `routine` that is always inlined, so that loops around it can be vectorised."""
    return _callee(function, forceinline=True)


def _callee(function: Function, forceinline: bool) -> Function:
    # Not `register_jitable`, which compiles it again for each caller whose options differ.
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(forceinline=forceinline, **unwrapped, **OPTIONS)(function)  # noqa: TID251
    infer_global(function, _Callee(compiled))
    _callees.append(compiled)
    return function


class _Callee(numba.types.Dispatcher):  # type: ignore[misc]
    """Is compiled for the types of its arguments, and not for each constant among them."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return super().get_call_type(context, tuple(map(numba.types.unliteral, args)), kws)


numba.extending.register_model(_Callee)(numba.extending.models.OpaqueModel)


def _entry_point(function: Function, options: dict[str, Any]) -> Function:
    # numba names cache files after the function and checks its own file only. With the digest in
    # the name, a change in a callee's file makes a new entry.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)  # noqa: TID251
    try:
        compiled._cache = _OptionalCache(function)
    except RuntimeError:
        log.debug("No writable folder to cache %s in.", function.__name__)
    return cast(Function, compiled)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A kernel that cannot be saved, as on a full disk, stays compiled in memory."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            log.debug("A compiled kernel was not cached: %s", error)


@cache
def _digest(path: Path) -> str:
    """Hash of a source file and of all project files that it imports, however indirectly."""
    files = [path]
    for file in files:
        files += [other for other in _source(file)[1] if other not in files]
    return hashlib.sha256(b"".join(_source(file)[0] for file in files)).hexdigest()[:12]


@cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """A file's content, and the project's files that its imports name."""
    source = path.read_bytes()
    stems = [
        _SOURCE_ROOT.joinpath(*module.split("."), name)
        for module, names in _PROJECT_IMPORT.findall(source.decode())
        for name in ["", *re.findall(r"\w+", names)]  # a name may be a module itself
    ]
    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return source, [file for file in dict.fromkeys(files) if file.is_file()]


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait on a first run."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("unstir"):
            self.said = True
            log.info("Compiling for this computer; later runs skip this step.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
