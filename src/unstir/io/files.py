"""Open users' files, and turn a reader's failure into one sentence."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer
from xopen import xopen

from unstir.errors import InputError
from unstir.io.limits import check_size

_COMPRESSED = (".gz", ".bz2", ".xz")
_FIRST_BYTES = 1 << 27


def file_kind(path: Path) -> str:
    """The suffix in lower case, past any compression: ".csv" for "A.CSV.gz"."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Without hidden ones, such as the "._" twins that macOS leaves on other file systems."""
    return sorted(file for file in folder.glob(pattern) if not file.name.startswith("."))


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Wrap a call to a file library. They raise all sorts of errors on a damaged file."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200].rstrip(".")
        raise InputError(f"{path} cannot be read as {what}: {cause}.") from error


def read_bytes(path: Path) -> bytes:
    """The file's content, decompressed if the content, not the name, calls for it."""
    with reading(path, "a file"):
        size = path.stat().st_size
        check_size(path, size, size)
        return unpacked(path.read_bytes(), path)


def unpacked(stored: bytes, path: Path) -> bytes:
    with reading(path, "a file"):
        packed = io.BytesIO(stored)
        with xopen(packed, "rb", threads=0) as stream:
            if stream is packed:
                return stored
            content = stream.read(_FIRST_BYTES)
            size = len(content)
            if size < _FIRST_BYTES:
                return content
            while piece := stream.read(1 << 22):  # a large file is measured before it is held
                size += len(piece)
                check_size(path, packed.tell(), size)
        with xopen(io.BytesIO(stored), "rb", threads=0) as stream:
            return stream.read(size)


def read_text(path: Path) -> str:
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(
        read_bytes(path), cp_isolation=encodings, threshold=9
    ).best()
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(text)
