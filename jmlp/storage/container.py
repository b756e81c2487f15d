"""The file: safetensors with a JSON record and a checksum, written atomically."""

import contextlib
import glob
import hashlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jmlp.checks import HostArray

FORMAT = 2
HEADER_LIMIT = 2**20
_BLANK = "0" * 64  # the checksum's placeholder while it is computed

PathLike = str | os.PathLike[str]


def can_hold(dtype: np.dtype[Any]) -> bool:
    """Whether safetensors' NumPy side has this type. It lacks bfloat16."""
    return issubclass(dtype.type, np.integer | np.floating | np.bool_)


def write(path: PathLike, tensors: dict[str, Any], record: dict[str, Any]) -> None:
    """Replaces the file at `path` whole, or leaves it as it was."""
    text = json.dumps({"checksum": _BLANK, "format": FORMAT, **record}, separators=(",", ":"))
    # safetensors ignores an array's strides, which would scramble a transposed one.
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    data = safetensors.numpy.save(arrays, {"jmlp": text})
    if (size := _header_size(data)) > HEADER_LIMIT:
        raise ValueError(
            f"This model needs a header of {size:,} bytes; the limit is {HEADER_LIMIT:,}."
        )
    at = data.index(_BLANK.encode())
    checksum = hashlib.sha256(data).hexdigest().encode()
    _replace(Path(path).resolve(), [data[:at], checksum, memoryview(data)[at + len(_BLANK) :]])


def _replace(target: Path, parts: list[bytes | memoryview]) -> None:
    if target.exists() and not target.is_file():
        raise ValueError(f"{target} is not a regular file. Give the path of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: there is no folder {target.parent}.")
    temporary = target.with_name(_temporary_name(target.name, secrets.token_hex(4)))
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _temporary_name(name: str, token: str) -> str:
    return f".{name}.{token}.jmlp-tmp"


def remove_leftovers(path: PathLike) -> None:
    """Deletes the temporary files of writes to `path` that were killed."""
    target = Path(path).resolve()
    for leftover in target.parent.glob(_temporary_name(glob.escape(target.name), "?" * 8)):
        leftover.unlink(missing_ok=True)


def read(path: PathLike) -> tuple[dict[str, HostArray], dict[str, Any]]:
    """The tensors and the record. The header is checked before the rest is read."""
    with Path(path).open("rb", buffering=0) as file:
        length = os.fstat(file.fileno()).st_size
        size = _header_size(file.read(8))
        if 8 + size > length:
            raise ValueError(f"{path} is cut short, or is not a safetensors file.")
        if size > HEADER_LIMIT:
            raise ValueError(
                f"{path} has a header of {size:,} bytes; the limit is {HEADER_LIMIT:,}."
            )
        header = file.read(size)
        record, expected = _parse(path, header)
        if length != 8 + size + expected:
            raise ValueError(
                f"{path} is cut short or damaged: it has {length:,} bytes, and its header "
                f"promises {8 + size + expected:,}."
            )
        file.seek(0)
        data = file.readall()
    checksum = record["checksum"].encode(errors="replace")
    digest = hashlib.sha256(data[:8] + header.replace(checksum, _BLANK.encode(), 1))
    digest.update(memoryview(data)[8 + size :])
    if digest.hexdigest().encode() != checksum:
        raise ValueError(f"{path} is damaged: its checksum does not match its contents.")
    try:
        return safetensors.numpy.load(data), record
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has damaged or unsupported tensors: {error}") from None


def _header_size(start: bytes) -> int:
    return int.from_bytes(start[:8], "little")


def _parse(path: PathLike, header: bytes) -> tuple[dict[str, Any], int]:
    """The record, and the size of the tensors."""
    try:
        entries = json.loads(header)
        text = entries.pop("__metadata__", {}).get("jmlp")
        record = None if text is None else json.loads(text)
    except RecursionError:
        raise ValueError(f"{path} has a header that is nested too deeply.") from None
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"{path} has a damaged header, or is not a safetensors file.") from None
    if record is None:
        raise ValueError(f"{path} has no jmlp record: another program wrote it, or it is damaged.")
    with contextlib.suppress(TypeError, LookupError):
        if record["format"] > FORMAT:
            raise ValueError(
                f"{path} has the newer format {record['format']}, and this jmlp reads up to "
                f"{FORMAT}. Upgrade jmlp; or else the file is damaged."
            )
        size = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        known = record["format"] in range(1, FORMAT + 1)
        if known and isinstance(record["checksum"], str) and type(size) is int:
            return record, size
    raise ValueError(f"{path} has a damaged header.")
