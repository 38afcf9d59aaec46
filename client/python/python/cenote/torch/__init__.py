"""A dataset and a checkpoint loader for PyTorch."""

from ._image_folder import ImageFolder
from ._safetensors import load_file, load_into

__all__ = ["ImageFolder", "load_file", "load_into"]
