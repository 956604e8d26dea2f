"""When told to, takes most of a GPU twice in turn, and then asks for a terabyte."""

import torch

kept = torch.empty(1024, device="cuda")
print("READY", flush=True)
input()
for more in 0, 1 << 20:
    torch.empty(torch.cuda.mem_get_info()[1] * 6 // 10 + more, dtype=torch.uint8, device="cuda")
print("FITTED", flush=True)
input()
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")  # refused
except RuntimeError:
    print("REFUSED", flush=True)
input()
