"""Trains a small model on a snapshot, saves a checkpoint and restores it.

Usage: train.py DATA RUN    DATA is a mounted dataset of class folders; RUN is a folder in another
"""

import os
import sys

import cenote
import cenote.torch
import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

STEPS = 20


def new_model(classes: int) -> nn.Module:
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, classes))


def main(data: str, run: str) -> None:
    # Whatever happens to the data from here on, this run sees it as it is now.
    pinned = os.path.basename(os.path.abspath(run)) + "-data"
    snapshot = cenote.snapshot(data, pinned, mount_at=pinned)
    provenance = {"data": snapshot, "fingerprint": cenote.fingerprint(snapshot)}
    print(provenance)

    torch.manual_seed(0)
    prepare = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    dataset = cenote.torch.ImageFolder(pinned, transform=prepare)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=32 * STEPS)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler, num_workers=2)

    model = new_model(len(dataset.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.3f}")

    # A crash leaves the old checkpoint or the new one, with no need for fsync.
    os.makedirs(run, exist_ok=True)
    checkpoint = os.path.join(run, "model.safetensors")
    save_file(model.state_dict(), checkpoint + ".new", metadata=provenance)
    os.rename(checkpoint + ".new", checkpoint)

    restored = new_model(len(dataset.classes))
    cenote.torch.load_into(checkpoint, restored.state_dict())
    print("restored:", torch.equal(restored(images), model(images)))


if __name__ == "__main__":
    main(*sys.argv[1:])
