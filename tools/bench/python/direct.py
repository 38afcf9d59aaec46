"""The timed part of the benchmark's Python workloads. Prints seconds, and a sum of what it read.

Usage: direct.py WORKLOAD btrfs|cenote THREADS PATH [ORDER]
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cenote

PIECE_BYTES = 1 << 20
BATCH = 128


def mark(content):
    """Cheap, and wrong for the wrong file or a short one."""
    return len(content) + content[-1]


def in_threads(threads, work, items):
    """Each thread takes every nth item, with no queue between them."""
    marks = [0] * len(items)
    with ThreadPoolExecutor(threads) as pool:
        for first, found in enumerate(pool.map(work, (items[n::threads] for n in range(threads)))):
            marks[first::threads] = found
    return marks


def read_whole(path):
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def files(direct, threads, root, order):
    names = read_whole(order).decode().split()
    if direct:
        return lambda: list(map(mark, cenote.Reader(root).stream(names)))
    os.chdir(root)
    return lambda: in_threads(threads, lambda share: [mark(read_whole(it)) for it in share], names)


def one_file(direct, threads, path):
    offsets = range(0, os.path.getsize(path), PIECE_BYTES)

    def read_share(share):
        buffer = memoryview(bytearray(PIECE_BYTES))
        with open(path, "rb", buffering=0) as file:
            return [mark(buffer[: os.preadv(file.fileno(), [buffer], at)]) for at in share]

    def read_in_runs():
        # Each thread reads one stretch, so that the kernel reads ahead for it.
        step = -(-len(offsets) // threads)
        with ThreadPoolExecutor(threads) as pool:
            runs = pool.map(
                read_share, (offsets[n : n + step] for n in range(0, len(offsets), step))
            )
            return [it for run in runs for it in run]

    def stream():
        reader = cenote.Reader(os.path.dirname(path))
        return list(map(mark, reader.stream((path, at, PIECE_BYTES) for at in offsets)))

    return stream if direct else read_in_runs


def loader(direct, workers, root, order):
    import cenote.torch
    import torchvision
    from torch.utils.data import DataLoader

    if direct:
        dataset = cenote.torch.ImageFolder(root, is_valid_file=bool, decode=mark)
    else:
        load = {"loader": lambda path: mark(read_whole(path))}
        dataset = torchvision.datasets.ImageFolder(root, is_valid_file=bool, **load)
    index = {os.path.relpath(path, root): at for at, (path, _) in enumerate(dataset.samples)}
    sampler = [index[name] for name in read_whole(order).decode().split()]
    batches = DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers)
    return lambda: [it for marks, _ in batches for it in marks.tolist()]


def model(direct, _, path, original):
    """Into a model that exists. The library alone only maps the file, and reads nothing."""
    import cenote.torch
    import safetensors.torch

    expected = safetensors.torch.load_file(original)
    state = {name: tensor.new_zeros(tensor.shape) for name, tensor in expected.items()}

    def load():
        if direct:
            cenote.torch.load_into(path, state)
        else:
            for name, tensor in safetensors.torch.load_file(path).items():
                state[name].copy_(tensor)
        # Compared after the clock has stopped.
        return (not tensor.equal(expected[name]) for name, tensor in state.items())

    return load


def main(workload, side, threads, *paths):
    prepare = {"files": files, "one-file": one_file, "loader": loader, "model": model}[workload]
    work = prepare(side.lower() == "cenote", int(threads), *paths)
    began = time.perf_counter()
    marks = work()
    seconds = time.perf_counter() - began
    print(seconds, sum(place * found for place, found in enumerate(marks, 1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
