"""Counts in one database from several processes at once, or prints what it holds.

Usage: databases.py sqlite|lmdb fill|dump FOLDER

Each transaction takes the next number from a shared counter and stores a value made from it, so
the content is the same on any filesystem unless a lock or a shared page fails.
"""

import hashlib
import multiprocessing
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import lmdb

WORKERS = 4
TRANSACTIONS = 100


def value(number: int) -> bytes:
    return hashlib.shake_128(str(number).encode()).digest(1 + number * 97 % 20_000)


def connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / "db", timeout=600, isolation_level=None)
    database.executescript("PRAGMA wal_autocheckpoint = 50; PRAGMA mmap_size = 100000000")
    return database


def prepare_sqlite(folder: Path) -> None:
    with closing(connect(folder)) as database:
        assert database.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
        database.execute("CREATE TABLE samples (number INTEGER, value BLOB)")


def fill_sqlite(folder: Path) -> None:
    with closing(connect(folder)) as database:
        for _ in range(TRANSACTIONS):
            database.execute("BEGIN IMMEDIATE")
            (number,) = database.execute("SELECT count(*) FROM samples").fetchone()
            database.execute("INSERT INTO samples VALUES (?, ?)", (number, value(number)))
            database.execute("COMMIT")


def read_sqlite(folder: Path) -> Iterator[bytes]:
    with closing(connect(folder)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        yield from (row[0] for row in database.execute("SELECT value FROM samples ORDER BY number"))


def fill_lmdb(folder: Path, through_mapping: bool) -> None:
    with lmdb.open(str(folder), map_size=1 << 30, writemap=through_mapping) as database:
        for _ in range(TRANSACTIONS):
            with database.begin(write=True) as transaction:
                number = transaction.stat()["entries"]
                transaction.put(number.to_bytes(8, "big"), value(number))


def read_lmdb(folder: Path) -> Iterator[bytes]:
    with lmdb.open(str(folder), readonly=True) as database, database.begin() as transaction:
        yield from (bytes(stored) for _, stored in transaction.cursor())


def fill(kind: str, folder: Path) -> None:
    folder.mkdir()
    with multiprocessing.Pool(WORKERS) as pool:
        if kind == "sqlite":
            prepare_sqlite(folder)
            pool.map(fill_sqlite, [folder] * WORKERS, chunksize=1)
        else:
            # LMDB forbids mixing its two ways of writing at one time, so they take turns.
            for through_mapping in (False, True):
                pool.starmap(fill_lmdb, [(folder, through_mapping)] * (WORKERS // 2), chunksize=1)


def dump(kind: str, folder: Path) -> None:
    stored = list(read_sqlite(folder) if kind == "sqlite" else read_lmdb(folder))
    assert stored == [value(number) for number in range(WORKERS * TRANSACTIONS)]
    print(len(stored), "values")


if __name__ == "__main__":
    {"fill": fill, "dump": dump}[sys.argv[2]](sys.argv[1], Path(sys.argv[3]))
