"""Reads training data from a Cenote pool without going through the kernel.

`cenote.torch` has the parts that need PyTorch.
"""

from ._reader import Counts, Reader
from ._versions import fingerprint, snapshot

__all__ = ["Counts", "Reader", "fingerprint", "snapshot"]
