"""Objects that lie, beside one honest holder. It never touches them again, or it would crash."""

import collections
import ctypes
import gc
import os

gc.disable()
honest = [bytes([number]) * (1 << 20) for number in range(16)]
blocks = []


def poke(address, value):
    ctypes.c_uint64.from_address(address).value = value


def peek(address):
    return ctypes.c_uint64.from_address(address).value


def forge(*words):
    """Put a made-up object in a list of its own, and return its address."""
    block = (ctypes.c_uint64 * (len(words) + 64))(0, 0, 0, 0, *words)
    home = [None]
    blocks.append((block, home))
    poke(peek(id(home) + 24), ctypes.addressof(block) + 32)
    return ctypes.addressof(block) + 32


def copy_of(kind):
    block = ctypes.create_string_buffer(ctypes.string_at(id(kind), 400), 1024)
    blocks.append(block)
    return ctypes.addressof(block)


for kind in [list, tuple, dict, set, str, bytes, bytearray, int, collections.deque, type(forge)]:
    for length in [(1 << 31) - 1, 1 << 40, (1 << 64) - 1]:
        address = forge(1, id(kind), length, *[length] * 6)
        address = forge(1, id(kind), length, *[address] * 6)

# A type that is its own base, and one whose name is not in memory.
own_base, nameless = copy_of(list), copy_of(dict)
poke(own_base + 256, own_base)
poke(nameless + 24, 8)
forge(1, own_base, 5, own_base)
forge(1, nameless, 5, nameless)

# A deque whose only block follows itself, for two billion items.
ring = collections.deque([None] * 64)
poke(peek(id(ring) + 24) + 65 * 8, peek(id(ring) + 24))
poke(id(ring) + 16, (1 << 31) - 1)

deep = None
for _ in range(300_000):
    deep = [deep]

Hostile = type('\033[2J</script>"\n', (), {})
hostile = Hostile()
hostile.kept = bytes(range(256)) * 20_000

print("READY", flush=True)
input()
os._exit(0)
