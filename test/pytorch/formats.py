"""Saves one tensor in several formats, or loads it from one of them and checks it.

formats.py save|torch|torch-mapped|safetensors|hdf5|loader FOLDER
"""

import sys
from pathlib import Path

import h5py
import safetensors.torch
import torch

action, folder = sys.argv[1], Path(sys.argv[2])
tensor = torch.arange(64 * 65536, dtype=torch.float32).reshape(64, -1)


class Rows(torch.utils.data.Dataset):
    """It is opened before the workers are forked, as loaders often are."""

    def __init__(self):
        self.rows = h5py.File(folder / "tensor.h5")["tensor"]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


if action == "save":
    torch.save(tensor, folder / "tensor.pt")
    safetensors.torch.save_file({"tensor": tensor}, folder / "tensor.safetensors")
    with h5py.File(folder / "tensor.h5", "w") as file:
        file["tensor"] = tensor.numpy()
else:
    loaded = {
        "torch": lambda: torch.load(folder / "tensor.pt"),
        "torch-mapped": lambda: torch.load(folder / "tensor.pt", mmap=True),
        "safetensors": lambda: safetensors.torch.load_file(folder / "tensor.safetensors")["tensor"],
        "hdf5": lambda: torch.from_numpy(Rows().rows[:]),
        "loader": lambda: torch.cat(list(torch.utils.data.DataLoader(Rows(), batch_size=8, num_workers=2))),
    }[action]()
    assert torch.equal(loaded, tensor)
