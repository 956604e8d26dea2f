"""Keeps what a function made by torch.compile returns."""

import itertools
import time

import torch


@torch.compile
def forward(x):
    return torch.tanh(x * 2) + x.sum()


torch.set_num_threads(1)
kept, batch = [], torch.randn(64, 128)
for step in itertools.count():
    kept.append(forward(batch))  # culprit
    if step == 20:
        print("READY", flush=True)
    time.sleep(0.01)
