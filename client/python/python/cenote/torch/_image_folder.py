"""A map-style dataset that reads a whole batch at once."""

import io
import os
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import Dataset

from .._reader import Reader

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def decode_image(content: memoryview) -> Any:
    # Pillow is needed only by those who decode with it.
    from PIL import Image

    return Image.open(io.BytesIO(content)).convert("RGB")


class ImageFolder(Dataset[tuple[Any, Any]]):
    """Stands in for `torchvision.datasets.ImageFolder`, with the same samples in the same order.

    `decode` turns a file's bytes into a sample, by default an RGB image. With it and
    `is_valid_file`, the files can be of any kind. A `loader` is given a path, as in torchvision,
    so it reads through the mount.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        decode: Callable[[memoryview], Any] = decode_image,
    ) -> None:
        self.root = os.path.expanduser(root)
        self.reader = Reader(self.root)
        self.transform = transform
        self.target_transform = target_transform
        self.loader = loader
        self.decode = decode
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples: list[tuple[str, int]] = []
        for name, target in sorted(self.class_to_idx.items()):
            paths = _files_below(os.path.join(self.root, name), is_valid_file or _is_image)
            if not paths and not allow_empty:
                raise FileNotFoundError(f"found no valid file for the class {name!r}")
            self.samples += ((path, target) for path in paths)
        self.imgs = self.samples
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """Each folder is a class. Override this to choose others."""
        with os.scandir(directory) as entries:
            classes = sorted(entry.name for entry in entries if entry.is_dir())
        if not classes:
            raise FileNotFoundError(f"found no class folder in {directory!r}")
        return classes, {name: index for index, name in enumerate(classes)}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._read([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        # DataLoader prefers this method, which must not hide a subclass's `__getitem__`.
        if type(self).__getitem__ is not ImageFolder.__getitem__:
            return [self[index] for index in indices]
        return self._read(indices)

    def _read(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        chosen = [self.samples[index] for index in indices]
        if self.loader is None:
            prefix = os.path.join(self.root, "")
            paths = [
                path[len(prefix) :] if path.startswith(prefix) else os.path.abspath(path)
                for path, _ in chosen
            ]
            # The later files are being read while the first ones are decoded.
            samples = map(self.decode, self.reader.stream(paths))
        else:
            samples = map(self.loader, (path for path, _ in chosen))
        if self.transform is not None:
            samples = map(self.transform, samples)
        targets = (target for _, target in chosen)
        relabel = self.target_transform
        return list(
            zip(samples, targets if relabel is None else map(relabel, targets), strict=True)
        )


def _is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_EXTENSIONS)


def _files_below(folder: str, is_valid: Callable[[str], bool]) -> list[str]:
    levels = sorted(os.walk(folder, followlinks=True))
    paths = (os.path.join(level, name) for level, _, names in levels for name in sorted(names))
    return list(filter(is_valid, paths))
