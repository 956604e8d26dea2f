"""A leak that needs only the standard library: plain_leak.py WHERE MB_PER_S

WHERE is main, worker, two (holders), filling or shared. It leaks from its first line of input on.
"""

import mmap
import os
import sys
import time

WHERE, BYTES_PER_S = sys.argv[1], float(sys.argv[2]) * 1e6
BLOCK_BYTES = 20 * 4096
kept, smaller = [], {}
ring = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE) if WHERE == "filling" else None


def keep(count):
    block = bytes([count % 255 + 1]) * BLOCK_BYTES
    if WHERE == "filling":
        ring.write(block)
    elif WHERE == "shared":
        kept.append(mmap.mmap(-1, BLOCK_BYTES))
        kept[-1].write(block)
    elif WHERE == "two" and count % 4 == 0:
        smaller[count] = block
    else:
        kept.append(block)


def leak():
    began, count = time.monotonic(), 0
    while True:
        while count * BLOCK_BYTES < BYTES_PER_S * (time.monotonic() - began):
            keep(count)
            count += 1
        time.sleep(0.01)


def main():
    if WHERE == "worker" and (worker := os.fork()):
        print("READY", worker, flush=True)
        os.waitpid(worker, 0)
        time.sleep(1)
        sys.exit(1)
    if WHERE != "worker":
        print("READY", flush=True)
    input()
    leak()


main()
