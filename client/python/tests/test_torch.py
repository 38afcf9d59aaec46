"""Run by the mount suite, in a folder where the pool `tank` is mounted at `./tank`.

It holds a real model in a Hugging Face cache, whose path is the argument.
"""

import json
import mmap
import sys
import unittest
from pathlib import Path

import cenote.torch
import safetensors.torch
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader

ROOT = "tank/images"


def setUpModule():
    for index in range(24):
        folder = Path(ROOT, ["dog", "cat", "cat/deep", "cat-b"][index % 4])
        folder.mkdir(parents=True, exist_ok=True)
        image = Image.new(["RGB", "L"][index % 2], (8, 8), index * 9)
        image.save(folder / f"{index}.{['png', 'JPG', 'bmp'][index % 3]}")
    Path(ROOT, "dog/notes.txt").write_text("no image")


class Numbered(cenote.torch.ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)[0], index


class ImageFolderTest(unittest.TestCase):
    def test_it_gives_torchvisions_batches_in_every_kind_of_worker(self):
        arguments = ROOT, torchvision.transforms.ToTensor(), float
        ours = cenote.torch.ImageFolder(*arguments)
        theirs = torchvision.datasets.ImageFolder(*arguments)
        for name in ["classes", "class_to_idx", "samples", "imgs", "targets"]:
            self.assertEqual(getattr(ours, name), getattr(theirs, name))
        torch.testing.assert_close(ours[-1], theirs[-1], rtol=0, atol=0)
        order = torch.randperm(24, generator=torch.Generator().manual_seed(1)).tolist()
        expected = list(DataLoader(theirs, 5, sampler=order))
        for workers, context in [(0, None), (2, "fork"), (1, "spawn")]:
            loader = DataLoader(
                ours, 5, sampler=order, num_workers=workers, multiprocessing_context=context
            )
            torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
        self.assertEqual(ours.reader.counts, (25, 0))

    def test_it_can_be_adapted(self):
        def is_text(path):
            return path.endswith(".txt")

        choice = {"is_valid_file": is_text, "allow_empty": True}
        self.assertEqual(cenote.torch.ImageFolder(ROOT, decode=bytes, **choice)[0][0], b"no image")
        by_path = cenote.torch.ImageFolder(ROOT, loader=str, **choice)
        self.assertEqual(by_path[0], (f"{ROOT}/dog/notes.txt", 2))
        self.assertRaises(FileNotFoundError, cenote.torch.ImageFolder, ROOT, is_valid_file=is_text)
        _, numbers = next(iter(DataLoader(Numbered(ROOT, decode=len), 3)))
        self.assertEqual(numbers.tolist(), [0, 1, 2])


class SafetensorsTest(unittest.TestCase):
    def assert_same(self, found, expected):
        def described(tensors):
            flat = {name: it.contiguous().view(-1) for name, it in tensors.items()}
            raw = {name: it.view(torch.uint8).numpy().tobytes() for name, it in flat.items()}
            return {name: (it.dtype, it.shape, raw[name]) for name, it in tensors.items()}

        self.assertTrue(described(found) == described(expected))

    def test_a_real_model_loads_as_with_the_library(self):
        expected = safetensors.torch.load_file(sys.argv[1])
        self.assertGreater(len(expected), 100)
        self.assert_same(cenote.torch.load_file(sys.argv[1]), expected)

    def test_every_type_and_odd_shape(self):
        types = cenote.torch._safetensors.DTYPES
        tensors = {name: torch.arange(15).reshape(3, 5).to(it) for name, it in types.items()}
        tensors |= {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 3)}
        safetensors.torch.save_file(tensors, "tank/types", metadata={"a": "b"})
        self.assert_same(cenote.torch.load_file("tank/types"), tensors)

    def test_loading_into_the_callers_memory(self):
        stored = {name: torch.rand(300, 700) for name in ["mapped", "wider", "turned", "trained"]}
        safetensors.torch.save_file(stored, "tank/weights")
        # Pinned memory is like this too: not from PyTorch's usual allocator.
        mapped = torch.frombuffer(mmap.mmap(-1, 840_000), dtype=torch.float32).view(300, 700)
        targets = {
            "mapped": mapped,
            "tied": mapped,
            "wider": torch.zeros(300, 700, dtype=torch.float64),
            "turned": torch.zeros(700, 300).T,
            "trained": torch.nn.Parameter(torch.zeros(300, 700)),
        }
        for wrong in [{"extra": torch.zeros(1)}, {"turned": torch.zeros(700, 300)}]:
            self.assertRaises(ValueError, cenote.torch.load_into, "tank/weights", targets | wrong)
            self.assertFalse(mapped.any())
        cenote.torch.load_into("tank/weights", targets)
        self.assert_same({name: targets[name].detach().float() for name in stored}, stored)
        cenote.torch.load_into("tank/weights", part := {"wider": mapped}, strict=False)
        self.assert_same(part, {"wider": stored["wider"]})

    def test_a_malformed_file_is_refused(self):
        def file(data=b"1234", **changes):
            entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes
            header = json.dumps({"x": entry}).encode()
            return len(header).to_bytes(8, "little") + header + data

        path = Path("tank/malformed")
        path.write_bytes(file())
        self.assertEqual(list(cenote.torch.load_file(path)), ["x"])
        huge = file(shape=[1 << 50], data_offsets=[0, 1 << 52])
        broken = [file(b"123"), file(b"12345"), file(dtype="F3"), file(shape=[-1, -1]), huge]
        for content in [*broken, b"", b"\xff" * 8, b"\2\0\0\0\0\0\0\0[]", file(shape=[2])]:
            path.write_bytes(content)
            self.assertRaisesRegex(ValueError, "as safetensors", cenote.torch.load_file, path)
        self.assertRaises(FileNotFoundError, cenote.torch.load_file, "tank/missing")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
