"""Loads safetensors files: a length, that much JSON, and then the tensors back to back."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from .._reader import Path, Reader

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000
DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


@dataclass
class _Stored:
    dtype: torch.dtype
    shape: tuple[int, ...]
    start: int
    end: int

    def allocate(self, pin_memory: bool = False) -> torch.Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device="cpu", pin_memory=pin_memory)

    def fits(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype == self.dtype and tensor.is_contiguous()


def _parse(header: bytes, start: int, file_bytes: int) -> dict[str, _Stored]:
    tensors = {}
    for name, entry in json.loads(header).items():
        if name == "__metadata__":
            continue
        dtype, shape, (begin, end) = DTYPES[entry["dtype"]], entry["shape"], entry["data_offsets"]
        if any(type(number) is not int or number < 0 for number in (*shape, begin, end)):
            raise ValueError(f"{name!r} has a bad shape or place")
        if end - begin != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the length of {name!r} does not match its shape")
        tensors[name] = _Stored(dtype, tuple(shape), start + begin, start + end)
    tensors = dict(sorted(tensors.items(), key=lambda item: (item[1].start, item[1].end)))
    starts, ends = [it.start for it in tensors.values()], [it.end for it in tensors.values()]
    if [*starts, file_bytes] != [start, *ends]:
        raise ValueError("its tensors do not fill it exactly")
    return tensors


class _File:
    def __init__(self, path: Path) -> None:
        # A model in a Hugging Face cache is a link into another folder.
        self.path = os.path.realpath(os.fsdecode(path))
        self.version = self._version()
        self.reader = Reader(os.path.dirname(self.path))
        length = int.from_bytes(self.reader.read((self.path, 0, LENGTH_BYTES)), "little")
        try:
            if length > MAX_HEADER_BYTES:
                raise ValueError("its header is too long")
            header = bytes(self.reader.read((self.path, LENGTH_BYTES, length)))
            self.tensors = _parse(header, LENGTH_BYTES + length, self.version[0])
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            self.reader.close()
            raise ValueError(f"cannot load {self.path!r} as safetensors: {error!r}") from None

    def _version(self) -> tuple[int, int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_ino, status.st_mtime_ns

    def fill(self, targets: Mapping[str, torch.Tensor]) -> None:
        self.reader.read_batch_into(
            (self.path, tensor.view(-1).view(torch.uint8).numpy().data, self.tensors[name].start)
            for name, tensor in targets.items()
            if tensor.numel() > 0
        )
        if self._version() != self.version:
            raise OSError(f"{self.path!r} changed while it was being loaded")


def load_file(
    path: Path, device: str | int | torch.device = "cpu", *, pin_memory: bool = False
) -> dict[str, torch.Tensor]:
    """Stands in for `safetensors.torch.load_file`. Every byte has been read when it returns."""
    file = _File(path)
    with file.reader:
        tensors = {name: stored.allocate(pin_memory) for name, stored in file.tensors.items()}
        file.fill(tensors)
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def load_into(path: Path, tensors: Mapping[str, torch.Tensor], *, strict: bool = True) -> None:
    """Reads into tensors that exist, pinned or not, such as those of `model.state_dict()`.

    One that is on another device, has another type or is not contiguous is filled by way of a
    copy. Names and shapes are checked before anything is changed. Without `strict`, names that
    only one side has are left out.
    """
    file = _File(path)
    with file.reader:
        wanted = {name: tensors[name].detach() for name in file.tensors if name in tensors}
        # Tied weights are stored under one of their names.
        places = {_place(tensor): name for name, tensor in wanted.items()}
        missing = [name for name, tensor in tensors.items() if _place(tensor) not in places]
        unexpected = [name for name in file.tensors if name not in tensors]
        if strict and (missing or unexpected):
            raise ValueError(f"{file.path!r} lacks {missing} and also has {unexpected}")
        for name, tensor in wanted.items():
            if tensor.is_meta:
                raise ValueError(f"{name!r} has no memory; call to_empty() on its module first")
            if tensor.shape != (shape := file.tensors[name].shape):
                raise ValueError(f"{name!r} is {shape} in {file.path!r}, not {tuple(tensor.shape)}")

        distinct = {name: wanted[name] for name in places.values()}
        file.fill({name: it for name, it in distinct.items() if file.tensors[name].fits(it)})
        for name, tensor in distinct.items():
            if not file.tensors[name].fits(tensor):
                staged = file.tensors[name].allocate()
                file.fill({name: staged})
                tensor.copy_(staged)


def _place(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
