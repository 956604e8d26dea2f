"""Shares 100 MB of heap with an idle child."""

import os
import signal

blocks = [b"x" * (1000 + i % 2) for i in range(100_000)]
if os.fork():
    print("READY", flush=True)
signal.pause()
