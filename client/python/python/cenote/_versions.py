"""Pins and identifies the data of a run, by way of the `cenote` command."""

import errno
import os
import shutil
import subprocess

from ._reader import Path, Reader


def _command(*arguments: str) -> str:
    program = os.environ.get("CENOTE_BIN") or shutil.which("cenote")
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "not on PATH, and CENOTE_BIN is not set", "cenote")
    done = subprocess.run(
        [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode == 0:
        return done.stdout.decode().strip()
    message = done.stderr.decode(errors="replace").strip()
    if "dataset already exists" in message:
        raise FileExistsError(errno.EEXIST, message)
    if "dataset does not exist" in message:
        raise FileNotFoundError(errno.ENOENT, message)
    raise OSError(message)


def snapshot(path: Path, name: str, *, mount_at: Path | None = None) -> str:
    """Snapshots the dataset that holds `path`, and returns the full name, such as `tank/data@v1`.

    With `mount_at`, the snapshot is mounted there, read-only, until `cenote unmount`.
    Raises `FileExistsError` if the name is taken.
    """
    real = os.path.realpath(os.fsdecode(path), strict=True)
    with Reader(real if os.path.isdir(real) else os.path.dirname(real)) as reader:
        full_name = f"{reader.dataset}@{name}"
    _command("snapshot", "--", full_name)
    if mount_at is not None:
        os.makedirs(mount_at, exist_ok=True)
        _command("mount", "--", full_name, os.path.abspath(os.fsdecode(mount_at)))
    return full_name


def fingerprint(target: Path) -> str:
    """Returns one hash of the names and content of a snapshot, or of a folder on any filesystem."""
    return _command("fingerprint", "--", os.fsdecode(target))
