"""So many PyTorch processes, forked from one, each keep 40 kB a second: forked_workers.py COUNT"""

import os
import sys
import time

import torch

EXPECT = {"kind": ["live"]}
torch.set_num_threads(1)
if all(os.fork() for _ in range(int(sys.argv[1]) - 1)):
    print("READY", flush=True)
kept = []
while True:
    torch.randn(64, 64).tanh().sum()
    kept.append(b"x" * (20_000 + len(kept) % 7))  # culprit
    time.sleep(0.5)
