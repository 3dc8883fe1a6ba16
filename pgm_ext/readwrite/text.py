"""Text files, which are compressed if their suffix says so."""

import gzip
import lzma
import os
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase, BytesIO, TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from pgm_ext._utils.checks import check_memory
from pgm_ext.readwrite.atomic import replacing
from pgm_ext.readwrite.tokens import PathLike

MAX_TEXT_BYTES = 2**29
"""The most text that is read from a file, after any decompression."""

_BYTES_PER_READ = 2**20


def read_text(path: PathLike) -> str:
    """Return a file's UTF-8 text, with any line ends as line feeds."""
    data, name = BytesIO(), os.fspath(path)
    with Path(path).open("rb") as file, _by_suffix(path, file, "rb") as stream:
        try:
            while data.write(stream.read(_BYTES_PER_READ)):
                check_memory(data.tell(), f"The first part of {name} alone", MAX_TEXT_BYTES)
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{name} is not a sound {Path(path).suffix} file: {error}.") from None
    data.seek(0)
    with TextIOWrapper(data, "utf-8-sig", errors="replace") as text:
        return text.read()


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    """Replace a file with these lines, whole or not at all."""
    with replacing(path) as file, _by_suffix(path, file, "wb") as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


def _by_suffix(
    path: PathLike, file: BinaryIO, mode: str
) -> AbstractContextManager[BinaryIO | BufferedIOBase]:
    match Path(path).suffix.lower():
        case ".gz":  # without a name or a time in the header, equal text gives equal bytes
            return gzip.GzipFile("", mode, fileobj=file, mtime=0)
        case ".xz":
            return lzma.LZMAFile(file, mode)
    return nullcontext(file)
