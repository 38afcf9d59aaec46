"""The reader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

from . import _native

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Request: TypeAlias = Path | tuple[Path, int, int]


class Counts(NamedTuple):
    """How many reads the daemon served, and how many were left to the mount."""

    direct: int
    through_mount: int


class Reader:
    """Reads files below a folder of a mounted dataset, straight from the pool's daemon.

    Paths are relative to the folder, or absolute. A request is a path, for the whole file, or
    `(path, offset, length)`. Results are read-only `memoryview`s, valid for as long as they are
    referenced. Errors are the `OSError`s that `open` and `read` would raise.

    A reader may be shared by threads, used after `fork`, and pickled. Like an open file, it keeps
    the mount busy until it is closed.
    """

    def __init__(self, folder: Path) -> None:
        self._native: _native.Reader | None = _native.Reader(folder)
        self.folder: str = self._native.folder
        self.dataset: str = self._native.dataset

    def _open(self) -> _native.Reader:
        if (native := self._native) is None:
            raise ValueError("the reader is closed")
        return native

    def read(self, path: Request) -> memoryview:
        """Returns one file, or one range."""
        return next(self._open().stream((path,)))

    def read_batch(self, paths: Iterable[Request]) -> list[memoryview]:
        """Reads them all at once, and raises the first error."""
        return list(self._open().stream(paths))

    def stream(self, paths: Iterable[Request]) -> Iterator[memoryview]:
        """Yields each in the given order, while reading ahead. `paths` may be endless.

        A file's error is raised in its turn, and the iterator can then be asked for the next.
        """
        return self._open().stream(paths)

    def read_into(self, path: Path, buffer: WriteableBuffer, offset: int = 0) -> int:
        """Fills `buffer` from `offset` in the file. The count is short only at the file's end."""
        return self.read_batch_into([(path, buffer, offset)])[0]

    def read_batch_into(self, reads: Iterable[tuple[Path, WriteableBuffer, int]]) -> list[int]:
        """Does several of `read_into` at once. The buffers must not overlap."""
        return self._open().read_batch_into(list(reads))

    @property
    def counts(self) -> Counts:
        return Counts(*self._open().counts())

    def close(self) -> None:
        """Results stay valid, and streams go on."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._open().folder,)

    def __repr__(self) -> str:
        return f"cenote.Reader({self.folder!r})"
