"""Takes memory on command. Each line of input is `NAME MIB`, and is answered with `DONE MIB`.

The answer is the most anonymous memory that the process had meanwhile, or with `gpu`, the most that
PyTorch had reserved. With the argument `busy`, every step between commands maps and unmaps 200 MiB.
"""

import select
import sys
import threading
import time
from pathlib import Path

import numpy as np

MIB = 1 << 20
HOLD_S = 0.1
cache, epochs, rows = {}, [], []


def anonymous_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("RssAnon")).split()[1])


def hold():
    level = anonymous_bytes()
    time.sleep(HOLD_S)
    return level


def block(mib):
    scores = np.ones(mib * MIB, np.uint8)  # block
    return hold() + 0 * len(scores)


def pieces(mib):
    tokens = [bytearray(b"x") * 50_000 for _ in range(mib * MIB // 50_000)]  # pieces
    return hold() + 0 * len(tokens)


def thread(mib):
    levels = []
    worker = threading.Thread(target=lambda: levels.append(pieces(mib)))
    worker.start()
    worker.join()
    return levels[0]


def reserve(mib):
    rows.append(np.empty(mib * MIB, np.uint8))
    return anonymous_bytes()


def load(mib):
    cache.update({key: np.ones(MIB, np.uint8) for key in range(mib)})  # load
    return anonymous_bytes()


def epoch(mib):
    epochs.append(np.ones(mib * MIB, np.uint8))  # epoch
    return anonymous_bytes()


def release(_):
    epochs.clear()
    return anonymous_bytes()


def gather(mib_per_s):
    began, logits = time.monotonic(), np.ones(40 * MIB, np.uint8)
    while True:
        missing = int((40 + mib_per_s * (time.monotonic() - began)) * MIB) - len(logits)
        logits = np.concatenate([logits, np.ones(max(missing, 0), np.uint8)])  # gather
        time.sleep(0.4)


def gpu(mib):
    scores = torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")  # gpu
    level = torch.cuda.memory_reserved()
    time.sleep(HOLD_S)
    del scores
    torch.cuda.empty_cache()
    return level


def gpu_epoch(mib):
    epochs.append(torch.empty(mib * MIB, dtype=torch.uint8, device="cuda"))  # gpu epoch
    return torch.cuda.memory_reserved()


if "torch" in sys.argv or "gpu" in sys.argv:
    import torch
if "gpu" in sys.argv:
    weights = torch.nn.Parameter(torch.empty(16 * MIB, device="cuda"))
print("READY", flush=True)
while True:
    while "busy" in sys.argv and not select.select([sys.stdin], [], [], 0)[0]:
        np.ones(200 * MIB, np.uint8)  # step
    name, size = input().split()
    print("DONE", globals()[name](int(size)) // MIB, flush=True)
