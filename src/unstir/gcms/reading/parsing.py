"""What the readers of instruments' files share."""

import base64
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, iterparse

import numpy as np

from unstir.errors import InputError

MOST_PEAKS = 2_000_000  # of one spectrum in XML; a little zlib can hold gigabytes


def cut_short(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged; copy or export it again.")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """For parsers whose own errors would tell a user nothing."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise cut_short(path) from error


def xml_elements(content: bytes) -> Iterator[Element]:
    """Each element as it ends, with its tag stripped of the namespace."""
    for _, element in iterparse(io.BytesIO(content)):
        element.tag = element.tag.rpartition("}")[2]
        yield element


def unpacked(path: Path, text: str | None, is_zlib: bool) -> bytes:
    """The bytes of an array that XML holds in base 64."""
    content = base64.b64decode(text or "")
    if not (is_zlib and content):
        return content
    stream = zlib.decompressobj()
    content = stream.decompress(content, 16 * MOST_PEAKS)
    if len(content) == 16 * MOST_PEAKS:
        raise InputError(f"{path} has a spectrum of over {MOST_PEAKS:,} peaks.")
    if not stream.eof:
        raise cut_short(path)
    return content
