"""The container: a ZIP archive of one JSON document and the bytes of its arrays."""

import json
import os
import secrets
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from fgb.model.file.entries import Entry

VERSION = 1
_DOCUMENT, _ARRAYS = "model.json", "arrays.bin"
_MOST_BYTES = {_DOCUMENT: 2**30, _ARRAYS: 2**33}
# What the standard library raises for a damaged archive or document.
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, OverflowError, RuntimeError, ValueError)

Result = TypeVar("Result")
PathLike = str | os.PathLike[str]


def write(path: PathLike, document: dict[str, Any], parse: Callable[[Entry], Any]) -> None:
    """Write JSON values and NumPy arrays, but only if `parse` will take them back."""
    arrays = bytearray()

    def place(array: Any) -> dict[str, Any]:
        array = np.asarray(array, array.dtype.newbyteorder("<"))
        reference = {"type": array.dtype.str, "shape": array.shape, "offset": len(arrays)}
        arrays.extend(array.tobytes())
        return reference

    document = {"format": "fgb", "version": VERSION} | document
    text = json.dumps(document, default=place, allow_nan=False, separators=(",", ":")).encode()
    members: dict[str, bytes | bytearray] = {_DOCUMENT: text, _ARRAYS: arrays}
    try:
        for name, content in members.items():
            _check_size(name, len(content))
        parse(_root(text, arrays))
    except ValueError as error:
        raise ValueError(f"Cannot save this model: {error}.") from error
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # No date, so equal models are equal.


def read(path: PathLike, parse: Callable[[Entry], Result]) -> Result:
    """What `parse` makes of the document. Any fault in the file is a ValueError."""
    with Path(path).open("rb") as file:
        try:
            if file.read(2) != b"PK":
                raise ValueError("it is no model file, such as `model.save` writes")
            with zipfile.ZipFile(file) as archive:
                size = os.fstat(file.fileno()).st_size
                text, arrays = (_member(archive, name, size) for name in (_DOCUMENT, _ARRAYS))
            return parse(_root(text, arrays))
        except _DAMAGE as error:
            is_explained = type(error) is ValueError
            reason = error if is_explained else f"it is damaged or cut short ({error})"
            raise ValueError(f"Cannot load {os.fspath(path)!r}: {reason}.") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once it is whole and on the disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)!r}: its directory does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {os.fspath(path)!r}: it is a directory or a special file.")
    draft = target.with_name(f".fgb-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _member(archive: zipfile.ZipFile, name: str, file_size: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"it lacks `{name}`, so it is no model file, or a damaged one")
    member = archive.getinfo(name)
    _check_size(name, member.file_size)
    # Without compression, a small file cannot ask for much memory.
    if member.compress_type != zipfile.ZIP_STORED or member.compress_size > file_size:
        raise ValueError(f"`{name}` must be stored whole and uncompressed")
    return archive.read(member)


def _check_size(name: str, size: int) -> None:
    if size > _MOST_BYTES[name]:
        raise ValueError(f"`{name}` has {size:,} bytes, and the limit is {_MOST_BYTES[name]:,}")


def _root(text: bytes, arrays: bytes | bytearray) -> Entry:
    root = Entry.root(json.loads(text), arrays)
    root["format"].choice(["fgb"])
    if (version := root["version"].integer(1)) > VERSION:
        raise ValueError(
            f"its format is version {version}, and this fgb reads up to version {VERSION}. "
            "Upgrade fgb"
        )
    return root
