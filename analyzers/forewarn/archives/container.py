"""Opens a saved file as a zip, says what it is, and takes out its text. Weights are never read."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

LARGEST_CODE = 32_000_000
"""Bytes of code and of its line records, unpacked."""
MOST_RECORDS = 200_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError, OverflowError)
_PICKLE = b"\x80"


class NoArchive(Exception):
    """The message says what the file is instead, or what is wrong with it."""


class NoCode(Exception):
    """A sound file of another kind, which the message names."""


@dataclass(frozen=True)
class Code:
    name: str
    text: bytes
    records: bytes
    """The pickle that maps it to the user's source."""


@dataclass(frozen=True)
class Archive:
    version: int
    code: list[Code]
    is_recent: bool
    """Whether torch 2.1 or later wrote it. The version does not tell: it is the lowest that the ops need."""


def open_archive(path: Path) -> Archive:
    try:
        with path.open("rb") as file:
            start = file.read(16)
            if not start.startswith(b"PK"):
                raise _unzipped(start)
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
    except OSError as error:
        raise NoArchive(error.strerror or "it is damaged") from None
    except _DAMAGE:
        raise NoArchive("it is truncated or damaged") from None


def _unzipped(start: bytes) -> Exception:
    if start.startswith(_PICKLE):
        return NoCode("a pickle, as `torch.save` wrote checkpoints before torch 1.6")
    if start[8:9] == b"{":
        return NoCode("a safetensors checkpoint")
    return NoArchive("it is no TorchScript archive" if start else "it is empty")


def _read(archive: zipfile.ZipFile) -> Archive:
    if len(archive.filelist) > MOST_RECORDS:
        raise NoArchive(f"it has more than {MOST_RECORDS:,} records")
    records = {each.filename.partition("/")[2]: each for each in archive.filelist}
    if "archive_format" in records or "serialized_exported_program.json" in archive.NameToInfo:
        raise NoCode("a `torch.export` program")
    if "model.json" in records:
        raise NoArchive("it is in the format of torch 1.2 and earlier")
    if "data.pkl" in records and "constants.pkl" not in records:
        raise NoCode("a checkpoint from `torch.save`, such as a `state_dict`")
    version = records.get(".data/version") or records.get("version")
    if version is None or "data.pkl" not in records:
        raise NoArchive("it is a zip file, but no TorchScript archive")
    code = {name: each for name, each in records.items() if name.startswith("code/")}
    if sum(each.file_size for each in (version, *code.values())) > LARGEST_CODE:
        raise NoArchive(f"its code is larger than {LARGEST_CODE // 1_000_000} MB")

    def read(record: zipfile.ZipInfo | None) -> bytes:
        if record is None:
            return b""
        if record.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NoArchive("it is compressed in a way that torch cannot read")
        with archive.open(record) as file:
            return file.read(record.file_size)

    names = sorted(name for name in code if name.endswith(".py"))
    files = [Code(name, read(code[name]), read(code.get(f"{name}.debug_pkl"))) for name in names]
    return Archive(int(read(version)), files, "byteorder" in records or ".data/serialization_id" in records)
