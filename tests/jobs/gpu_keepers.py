"""Three classic ways to fill a GPU: gpu_keepers.py loss|folds|validation|idle

It needs only elementwise operators, so it also runs on the stand-in driver.
"""

import itertools
import sys
import time

import torch
from torch import nn

CASE = sys.argv[1]
SHAPE = (64, 4096)
STEP_S, FOLD_S = 0.02, 1.5


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList([torch.ones(SHAPE, device="cuda") for _ in range(6)])

    def forward(self, x):
        for weight in self.weights:
            x = torch.tanh(x * weight)
        return x


class Trainer:
    def __init__(self):
        self.model = Model()
        self.optimizer = torch.optim.Adam(self.model.parameters(), foreach=False)
        self.losses, self.outputs = [], []

    def step(self):
        output = self.model(torch.ones(SHAPE, device="cuda"))
        loss = output[0, 0] * 2
        self.optimizer.zero_grad()
        output.backward(torch.ones_like(output))
        self.optimizer.step()
        if CASE == "loss":
            self.losses.append(loss)

    @torch.no_grad()
    def validate(self):
        self.outputs.append(self.model(torch.ones(SHAPE, device="cuda")))


def main():
    trainer, finished, began = Trainer(), [], time.monotonic()
    for number in itertools.count():
        trainer.step()
        if CASE in ("validation", "idle") and number % 5 == 0:
            trainer.validate()
        if CASE == "folds" and time.monotonic() > began + FOLD_S:
            finished.append(trainer)
            trainer, began = Trainer(), time.monotonic()
        if number == 20:
            print("READY", flush=True)
        if number == 20 and CASE == "idle":
            pending = trainer.model(torch.ones(SHAPE, device="cuda"))
            print("ALLOCATED", torch.cuda.memory_allocated(), flush=True)
            input()
            return pending
        time.sleep(STEP_S)


main()
