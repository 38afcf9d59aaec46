"""Handles model weights as training code does.

Usage: models.py download CACHE     prints the weights' path in a Hugging Face cache
       models.py resave FROM TO     loads a safetensors file, changes every tensor and saves it
"""

import sys

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = "model.safetensors"


def download(cache: str) -> None:
    wanted = [WEIGHTS, "config.json", "tokenizer.json", "vocab.txt"]
    print(f"{snapshot_download(MODEL, cache_dir=cache, allow_patterns=wanted)}/{WEIGHTS}")


def resave(source: str, destination: str) -> None:
    save_file({name: tensor + 1 for name, tensor in load_file(source).items()}, destination)


if __name__ == "__main__":
    if sys.argv[1] == "download":
        download(sys.argv[2])
    else:
        resave(sys.argv[2], sys.argv[3])
