"""Arrow's bundled allocators: arrow_pool.py jemalloc|mimalloc leaks|fragments|healthy"""

import ctypes
import itertools
import sys
import time

import pyarrow as pa

pool, case = getattr(pa, f"{sys.argv[1]}_memory_pool")(), sys.argv[2]
STEP_S, PAGE = 0.05, 4096
kept = []


def filled(size):
    ctypes.memset((buffer := pa.allocate_buffer(size, pool)).address, 1, size)  # culprit
    return buffer


def fragment(step):
    """Keeps one buffer in each few pages. Sizes move on, so no hole is refilled."""
    size = [640, 768, 896, 1024, 1280, 1536, 1792, 2048, 2560, 3072][step // 160 % 10]
    per_run = 8 * PAGE // size
    runs = step % 160 * 2
    batch = [filled(size) for _ in range(runs * (per_run - 1) + 2 * per_run)]
    kept.extend(batch[-2 * per_run :: per_run])


for _ in range(50):
    filled(1 << 20)
print("READY", flush=True)
began = time.monotonic()
for step in itertools.count():
    if case == "leaks":
        kept.append(filled(100_000))
    elif case == "fragments":
        fragment(step)
    else:
        kept.append(filled(1000 << step % 10))
        del kept[:-40]
    time.sleep(max(began + step * STEP_S - time.monotonic(), 0))
