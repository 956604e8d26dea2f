"""Tensors and arrays of known sizes. It prints each holder's path and bytes, and waits."""

import json
import warnings

import numpy as np
import torch
from torch import nn

MIB = 1 << 20


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.extra = x + 1
        return x[:1] * 2


def ones(mib, dtype=torch.float32):
    return torch.ones(mib * MIB // torch.ones(1, dtype=dtype).element_size(), dtype=dtype)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 1024))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 1024)).sum().backward()
    optimizer.step()
    weight = torch.ones(1, requires_grad=True)

    window = None
    halves = [torch.ones(512, 2, 1024, dtype=torch.bfloat16) for _ in range(5)]
    whole = ones(12, torch.int64)
    window = whole[:10]
    aliases = [whole.view(-1) for _ in range(3)]
    corners = [ones(2)[:4] for _ in range(7)]
    six_dims = torch.ones(4, 4, 4, 4, 64, 128)
    graph = (ones(6) * weight).exp().sum()
    custom = Square.apply(ones(5) + weight)
    sparse = torch.sparse_coo_tensor(torch.arange(MIB)[None], ones(4), (MIB,))
    shared = ones(9).share_memory_()
    array = np.ones((1024, 1280))
    tail, wrapped = array[512:], torch.from_numpy(array[256:])
    unwrapped = ones(7).numpy()
    columns = [np.ones((512, 512))[:, 0] for _ in range(3)]
    labels = np.array([f"{number:0150d}" for number in range(50_000)], dtype=object)
    lazy = np.zeros(1 << 30, dtype=np.uint8)
    lazy[: 64 * MIB] = 1
    expected = {
        "model": 16,
        "optimizer": 16,
        "halves": 10,
        "whole": 12,
        "corners": 14,
        "six_dims": 8,
        "graph": 12,
        "custom": 10,
        "sparse": 12,
        "shared": 9,
        "array": 10,
        "unwrapped": 7,
        "columns": 6,
        "labels": 10,
        "lazy": 64,
    }
    try:
        import pandas
    except ImportError:
        pass
    else:
        table = pandas.DataFrame({"x": np.arange(MIB) * 1.0, "n": np.arange(MIB, dtype=np.int32)})
        texts = pandas.DataFrame({"text": [f"{number:0200d}" for number in range(50_000)]})
        for name, frame in [("table", table), ("texts", texts)]:
            expected[name] = int(frame.memory_usage(deep=True).sum()) / MIB
    print("READY", flush=True)
    print("EXPECT", json.dumps({f"main() {k}": v * MIB for k, v in expected.items()}), flush=True)
    input()
    return locals()


main()
