"""Run by the mount suite, in a folder where the pool `tank` is mounted at `./tank`."""

import errno
import gc
import itertools
import mmap
import os
import pickle
import random
import signal
import subprocess
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cenote

SIZES = [0, 1, 3000, 8192, 112_640, 3_000_000]
FILES = {f"{index}.bin": random.Random(index).randbytes(size) for index, size in enumerate(SIZES)}
FOLDER = Path("tank/files")


def setUpModule():
    FOLDER.mkdir()
    for name, content in FILES.items():
        (FOLDER / name).write_bytes(content)


def command(*arguments):
    return subprocess.check_output([os.environ["CENOTE_BIN"], *arguments], text=True).strip()


@contextmanager
def stopped_daemon():
    """Yields what lets it go on."""
    daemon = int(command("pool", "get", "-Hp", "-o", "value", "pid", "tank"))
    tasks = Path(f"/proc/{daemon}/task")

    def is_running(task):
        try:
            return "T (stopped)" not in (task / "status").read_text()
        except OSError:
            return False

    os.kill(daemon, signal.SIGSTOP)
    try:
        while any(map(is_running, tasks.iterdir())):
            os.sched_yield()
        yield lambda: os.kill(daemon, signal.SIGCONT)
    finally:
        os.kill(daemon, signal.SIGCONT)


class ReaderTest(unittest.TestCase):
    def setUp(self):
        self.reader = self.enterContext(cenote.Reader(FOLDER))

    def test_every_call_and_kind_of_path(self):
        content = FILES["4.bin"]
        for path in ["4.bin", b"4.bin", Path("4.bin"), (FOLDER / "4.bin").absolute()]:
            self.assertEqual(self.reader.read(path), content)
        self.assertEqual(self.reader.read_batch(FILES), list(FILES.values()))
        self.assertEqual(self.reader.read_batch([]), [])
        self.assertEqual(self.reader.read(("4.bin", 5000, 70)), content[5000:5070])
        endless = self.reader.stream(itertools.cycle(FILES))
        self.assertEqual(list(itertools.islice(endless, 30)), list(FILES.values()) * 5)
        for buffer in [bytearray(200_000), mmap.mmap(-1, 200_000)]:
            self.assertEqual(self.reader.read_into("4.bin", buffer, offset=7), len(content) - 7)
            self.assertEqual(buffer[: len(content) - 7], content[7:])
        self.assertEqual(self.reader.counts, (43, 0))
        Path("tank/files/\udcff").write_bytes(b"not UTF-8")
        self.assertEqual(self.reader.read("\udcff"), b"not UTF-8")

    def test_results_lie_in_shared_memory_and_stay_valid(self):
        import numpy

        arrays = [numpy.frombuffer(it, numpy.uint8) for it in self.reader.read_batch(FILES)]
        lines = Path("/proc/self/maps").read_text().splitlines()
        shared = [line.split()[0].split("-") for line in lines if "cenote-client" in line]
        for array in arrays[1:]:
            self.assertFalse(array.flags.writeable)
            self.assertTrue(any(int(a, 16) <= array.ctypes.data < int(b, 16) for a, b in shared))
        for _ in self.reader.stream(list(reversed(FILES)) * 20):
            pass
        self.reader.close()
        gc.collect()
        self.assertEqual([array.tobytes() for array in arrays], list(FILES.values()))
        self.assertRaises(ValueError, self.reader.read, "1.bin")

    def test_errors_are_those_of_open(self):
        for path in ["missing", ".", "1.bin/below", "n" * 300]:
            with self.assertRaises(OSError) as expected:
                (FOLDER / path).read_bytes()
            for call in [self.reader.read, lambda it: self.reader.read_into(it, bytearray(1))]:
                with self.assertRaises(type(expected.exception)) as found:
                    call(path)
                self.assertEqual(found.exception.errno, expected.exception.errno)
                self.assertEqual(found.exception.filename, path)
        self.assertRaises(FileNotFoundError, cenote.Reader, "tank/missing")
        with self.assertRaisesRegex(OSError, "not in a mounted Cenote dataset") as found:
            cenote.Reader(".")
        self.assertEqual(found.exception.errno, errno.ENOTSUP)

    def test_bad_arguments(self):
        buffer = memoryview(bytearray(9))
        self.assertRaises(TypeError, self.reader.read, 5)
        self.assertRaises(TypeError, self.reader.read_batch, "1.bin")
        self.assertRaises(TypeError, self.reader.read_into, "1.bin", b"read-only")
        self.assertRaises(TypeError, self.reader.read_into, "1.bin", buffer[::2])
        self.assertRaises(OverflowError, self.reader.read_into, "1.bin", buffer, -1)
        overlapping = [("1.bin", buffer, 0), ("1.bin", buffer[8:], 0)]
        self.assertRaises(ValueError, self.reader.read_batch_into, overlapping)

    def test_a_stream_raises_each_error_in_its_turn(self):
        def paths():
            yield from ["1.bin", "missing", "2.bin"]
            raise KeyError

        stream = self.reader.stream(paths())
        self.assertEqual(next(stream), FILES["1.bin"])
        self.assertRaises(FileNotFoundError, next, stream)
        self.assertEqual(next(stream), FILES["2.bin"])
        self.assertRaises(KeyError, next, stream)
        self.assertEqual(list(stream), [])

    def test_threads_share_it_and_a_pickle_opens_it_again(self):
        for reader in [self.reader, pickle.loads(pickle.dumps(self.reader))]:
            with reader, ThreadPoolExecutor(8) as threads:
                found = threads.map(reader.read, list(FILES) * 10)
                self.assertEqual(list(found), list(FILES.values()) * 10)

    def test_both_sides_of_a_fork_keep_their_results_and_streams(self):
        held, stream = self.reader.read_batch(FILES), self.reader.stream(list(FILES) * 9)
        next(stream)
        rest = (list(FILES.values()) * 9)[1:]
        listening, telling = os.pipe()
        if (child := os.fork()) == 0:
            is_right = False
            try:
                os.close(telling)
                os.read(listening, 1)
                is_right = list(stream) == rest and self.reader.read("4.bin") == FILES["4.bin"]
                is_right &= held == list(FILES.values())
            finally:
                os._exit(0 if is_right else 1)
        try:
            # The parent lets go of what the child holds, and reads other bytes.
            held.clear()
            self.assertEqual(list(stream), rest)
            for _ in range(3):
                held += self.reader.stream([("5.bin", 12_288, 100_000)] * 100)
        finally:
            os.close(telling)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_a_wait_lets_other_threads_run(self):
        for call in [self.reader.read, lambda path: self.reader.read_into(path, bytearray(9))]:
            with stopped_daemon() as resume:
                # If the wait held the lock, nothing could wake the daemon.
                threading.Timer(0.1, resume).start()
                self.assertTrue(call("3.bin"))

    def test_a_signal_ends_a_wait(self):
        def interrupt(*_):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutError

        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
        with stopped_daemon(), self.assertRaises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            self.reader.read("3.bin")
        self.assertEqual(self.reader.read("3.bin"), FILES["3.bin"])

    def test_a_killed_client_harms_nobody(self):
        listening, telling = os.pipe()
        if (child := os.fork()) == 0:
            try:
                for _ in self.reader.stream(itertools.cycle(FILES)):
                    os.write(telling, b".")
            finally:
                os._exit(1)
        os.close(telling)
        self.assertEqual(os.read(listening, 1), b".")
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        self.assertEqual(self.reader.read_batch(FILES), list(FILES.values()))


class VersionsTest(unittest.TestCase):
    def test_a_snapshot_pins_what_its_fingerprint_names(self):
        command("create", "tank/pinned")
        file = Path("tank/pinned/file")
        file.write_text("before")
        name = cenote.snapshot(file, "v1", mount_at="v1")
        file.write_text("after")
        self.assertEqual(name, "tank/pinned@v1")
        with cenote.Reader("v1") as reader:
            self.assertEqual(reader.read("file"), b"before")
        with tempfile.TemporaryDirectory(dir=".") as copy:
            Path(copy, "file").write_text("before")
            self.assertEqual(cenote.fingerprint(name), cenote.fingerprint(copy))
        self.assertNotEqual(cenote.fingerprint(name), cenote.fingerprint(file.parent))
        self.assertRaises(FileExistsError, cenote.snapshot, file, "v1")
        self.assertRaises(OSError, cenote.snapshot, file, "-r bad;name")
        self.assertRaises(FileNotFoundError, cenote.fingerprint, "tank/pinned@none")


if __name__ == "__main__":
    unittest.main()
