"""Keeps every batch, unless it is run with `fixed`. With `worker`, so does a child."""

import collections
import os
import sys
import time

cache = bytearray(b"x") * 30_000_000
history = collections.deque(maxlen=4 if "fixed" in sys.argv else None)
history.extend(bytearray(b"x") * 200_000 for _ in range(4 if "fixed" in sys.argv else 100))

if "worker" not in sys.argv or os.fork():
    print("READY", flush=True)
while True:
    history.append(bytearray(b"x") * 200_000)  # culprit
    time.sleep(0.05)
