"""Matrix products fill a buffer. MKL's kernels, which touch it, have no unwind information."""

import time

import torch

torch.set_num_threads(1)
results, factor = torch.empty(8000, 256, 256), torch.randn(256, 256)
print("READY", flush=True)
for result in results:
    torch.mm(factor, factor, out=result)  # culprit
    time.sleep(0.05)
