"""Keeps 1 MB a second. After a line of input, another line keeps as much."""

import select
import sys
import time

first, second = [], []
print("READY", flush=True)
began, second_began = time.monotonic(), None
while True:
    if select.select([sys.stdin], [], [], 0.02)[0]:
        input()
        second_began = time.monotonic()
    while len(first) < 100 * (time.monotonic() - began):
        first.append(bytearray(b"x") * 10_000)  # first
    while second_began and len(second) < 40 * (time.monotonic() - second_began):
        second.append(bytearray(b"x") * 25_000)  # second
    for _ in range(200):
        bytearray(3000)
