"""One job of a sweep, in a project directory that the others use too: sweep.py NAME, from that directory."""

import os
import shutil
import sys
import time
from pathlib import Path

import torch


def main(name):
    sys.path.insert(0, os.getcwd())
    model = __import__("model").make()
    Path("cache").mkdir(exist_ok=True)
    if not os.path.exists("cache/features.pt"):
        Path("cache/features.lock").touch()
        torch.save(torch.randn(64, 8), f"cache/features.{name}")
        os.replace(f"cache/features.{name}", "cache/features.pt")
    features = torch.load("cache/features.pt")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    # All have started before any drains, as in a long run.
    print(flush=True)
    sys.stdin.readline()
    for step in range(1, 4):
        model(features).square().mean().backward()
        optimizer.step()
        folder = Path(f"runs/{name}/step-{step}")
        folder.mkdir(parents=True)
        torch.save(model.state_dict(), folder / "model.pt")
        shutil.rmtree(f"runs/{name}/step-{step - 2}", ignore_errors=True)
        os.symlink(folder, f"latest.{name}")
        os.replace(f"latest.{name}", "latest")
        with open("results.csv", "a") as results:
            results.write(f"{name},{step}\n")
        time.sleep(1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1])
