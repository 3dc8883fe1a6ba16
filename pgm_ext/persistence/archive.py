"""The container: an uncompressed ``.npz`` of a JSON header, flat arrays and a checksum."""

import hashlib
import io
import json
import os
import re
import struct
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgm_ext import __version__
from pgm_ext.readwrite.atomic import replacing
from pgm_ext.readwrite.tokens import PathLike

VERSION = 2
"""The format that is written. Every format up to it is read."""

POOL_TYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        "bool",
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        *(f"float{bits}" for bits in (16, 32, 64)),
    )
}

FAULTS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
)
"""What zipfile, json, NumPy and the models raise on meeting the wrong bytes or values."""

_MEMBER_TYPES = POOL_TYPES | dict.fromkeys(("header", "checksum"), POOL_TYPES["uint8"])
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
_NPY_HEADER = re.compile(
    rb"\{'descr': '(.{3})', 'fortran_order': False, 'shape': \((\d+),\), \} *\n"
)


class Contents(NamedTuple):
    """A model as JSON values, and the entries of all its arrays in one flat pool per dtype."""

    model: Any
    pools: Mapping[str, NDArray[Any]]


class UnreadableError(ValueError):
    """The file may be sound, but is not one for this release to read."""


def write(contents: Contents, path: PathLike) -> None:
    """Write the archive. Equal contents give equal bytes."""
    header = {
        "format": "pgm_ext",
        "version": VERSION,
        "written_by": __version__,
        "model": contents.model,
    }
    text = json.dumps(header, allow_nan=False, separators=(",", ":"))
    members = {"header": np.frombuffer(text.encode("ascii"), np.uint8), **contents.pools}
    members["checksum"] = np.frombuffer(_digest(members), np.uint8)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read(file: BinaryIO) -> Contents:
    """Read and verify an archive, in time and memory proportional to the file's true size."""
    if file.read(2) != b"PK":
        raise UnreadableError("it is not a file that pgm_ext.save wrote.")
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        if "header.npy" not in archive.namelist():
            raise UnreadableError("it has no header, so it is damaged or pgm_ext did not save it.")
        members = {"header": _read_member(archive, "header", size)}
        header = _parse_header(members["header"].tobytes())
        for name in {name.removesuffix(".npy") for name in archive.namelist()} - {"header"}:
            members[name] = _read_member(archive, name, size)
    if "checksum" not in members or members.pop("checksum").tobytes() != _digest(members):
        raise ValueError("Its checksum does not match its contents.")
    del members["header"]
    return Contents(header["model"], members)


def _digest(members: Mapping[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(members.items()):
        digest.update(f"{name} {array.size}\n".encode("ascii"))
        digest.update(array.data)
    return digest.digest()


def _parse_header(text: bytes) -> dict[str, Any]:
    header = json.loads(text)
    if not isinstance(header, dict) or header.get("format") != "pgm_ext":
        raise UnreadableError("it is not a file that pgm_ext.save wrote.")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"Its format's version is {version!r}.")
    if version > VERSION:
        raise UnreadableError(
            f"it is in format {version}, which is newer than the format {VERSION} that pgm_ext "
            f"{__version__} reads. Upgrade pgm_ext."
        )
    return header


def _read_member(archive: zipfile.ZipFile, name: str, file_size: int) -> NDArray[Any]:
    """Read one flat array. NumPy's reader would allocate whatever size the member declares."""
    if name not in _MEMBER_TYPES:
        raise ValueError(f"It has the unknown member {name!r}.")
    entry, dtype = archive.getinfo(f"{name}.npy"), _MEMBER_TYPES[name]
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"Its member {name!r} is compressed.")
    if not 0 <= entry.header_offset <= file_size - max(entry.file_size, entry.compress_size):
        raise ValueError(f"Its member {name!r} does not lie within the file.")
    data = archive.read(entry)
    stream = io.BytesIO(data)
    magic, length = struct.unpack("<8sH", stream.read(10))
    declared = _NPY_HEADER.fullmatch(stream.read(length))
    if magic != _NPY_MAGIC or not declared or declared[1].decode() != dtype.str:
        raise ValueError(f"Its member {name!r} is not a flat array of {dtype.name}.")
    array = np.frombuffer(data, dtype, offset=stream.tell())
    if len(array) != int(declared[2]):
        raise ValueError(f"Its member {name!r} does not have the size that it declares.")
    return array
