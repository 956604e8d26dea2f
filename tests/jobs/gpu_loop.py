"""A training loop on a GPU: gpu_loop.py CASE [COUNTER]

It needs only elementwise operators, so it also runs on the stand-in driver, where kernels do
nothing. It prints torch.cuda.memory_allocated() once a second, as `ALLOCATED device bytes time`.
"""

import itertools
import mmap
import struct
import sys
import time

import torch
from torch import nn

CASE = sys.argv[1]
LAYERS, WIDTH, BATCH = 24, 4096, 64
# Stands for the wait for the GPU. It leaves some 24,000 tensor allocations a second.
STEP_S = 0.006
FOLD_S = 2


class Model(nn.Module):
    def __init__(self, device):
        super().__init__()
        weights = [torch.ones(BATCH, WIDTH, device=device) for _ in range(LAYERS)]  # model
        self.weights = nn.ParameterList(weights)

    def forward(self, x):
        for weight in self.weights:
            x = torch.tanh(x * weight + x)
        return x


def step(model, device):
    output = model(torch.ones(BATCH, WIDTH, device=device))
    loss = output[0, 0] * 2
    model.zero_grad()
    output.backward(torch.ones_like(output))  # backward
    return loss.detach()


def leak_by_the_clock(kept, loss):
    if CASE in ("loss", "both", "two"):
        kept.append(loss.clone())  # loss
    if CASE == "two":
        kept.append(torch.empty(8192, device="cuda:0"))  # second
    if CASE == "both":
        kept.append(bytearray(20000))  # host


def leak(kept, number, loss, model):
    if CASE == "gradients" and number % 20 == 0:
        kept.append(model.weights[0].grad)
    if CASE == "fragments" and number % 40 == 0:
        size = (30 << 20) + number * 50_000
        torch.empty(size, dtype=torch.uint8, device=loss.device)  # fragments
    if CASE in ("overflow", "fatal"):
        size = (2 if CASE == "overflow" else 4) << 20
        kept.append(torch.empty(size, dtype=torch.uint8, device=loss.device))  # overflow
        if number == 2500 and CASE == "overflow":
            try:
                torch.empty(1 << 40, dtype=torch.uint8, device=loss.device)  # refused
            except torch.OutOfMemoryError:
                print("REFUSED", flush=True)


def main():
    device = torch.device("cuda", min(1, torch.cuda.device_count() - 1))
    counter = bytearray(16)
    if len(sys.argv) > 2:
        with open(sys.argv[2], "r+b") as file:
            counter = mmap.mmap(file.fileno(), 16)
    kept, model, said, began, due = [], None, 0, 0, 0
    for number in itertools.count():
        now = time.monotonic()
        if model is None or (CASE == "folds" and now > began + FOLD_S):
            kept.append(model)
            model, began = Model(device), now
        loss = step(model, device)
        leak(kept, number, loss, model)
        # So that the rate does not depend on how busy the machine is.
        due = due or now
        while due <= now:
            leak_by_the_clock(kept, loss)
            due += 2 * STEP_S
        del loss
        model.zero_grad()
        counter[:] = struct.pack("qd", number, time.process_time())
        if len(sys.argv) == 2:
            time.sleep(max(now + STEP_S - time.monotonic(), 0))
        if number == 100:
            print("READY", flush=True)
        if number >= 100 and now > said + 1:
            said = now
            for index in {0, device.index}:
                print("ALLOCATED", index, torch.cuda.memory_allocated(index), now, flush=True)
            print("TENSORS", torch.cuda.memory_stats(device)["allocation.all.allocated"], now)


main()
