"""Holders of every kind that plain Python has. It prints each one's path and bytes, and waits.

On each line of input it adds as much again to every holder.
"""

import array
import asyncio
import collections
import contextvars
import functools
import gc
import itertools
import json
import queue
import sys
import threading

MIB = 1 << 20
SECRET = "4111-1111-1111-1111"
numbers = itertools.count()
expected = {}
adders = []


def blob():
    return next(numbers).to_bytes(8, "little") * (MIB // 16)


def plant(path, add):
    adders.append((path, add))


class Plain:
    shared = []

    def __init__(self):
        self.kept = []


class Slotted:
    __slots__ = ["other", "kept"]

    def __init__(self):
        self.kept = collections.deque()


class Materialized:
    def __init__(self):
        self.kept = set()
        vars(self)["late"] = 1


class Derived(list):
    pass


class Looped:
    def __init__(self):
        self.me, self.data = self, blob()


def make_hook():
    activations = []

    def hook():
        activations.append(blob())

    return hook


def remember(other=None, seen=[]):  # noqa: B006
    seen.append(blob())


@functools.lru_cache(maxsize=None)
def unbounded(key):
    return blob()


@functools.lru_cache(maxsize=1000)
def bounded(key):
    return blob()


def producer():
    backlog = []
    while True:
        yield backlog.append(blob())


def fail():
    batch = blob()
    raise ValueError(len(batch))


def keep_error():
    try:
        fail()
    except ValueError as error:
        errors.append(error)


def side_thread(orders, done):
    collected = []
    local.items = []
    while orders.get():
        collected.append(blob())
        local.items.append(blob())
        done.put(1)


async def inner(orders):
    awaited = []
    while True:
        await orders.get()
        awaited.append(blob())


async def outer():
    loop.orders = asyncio.Queue()
    await inner(loop.orders)


def feed_coroutine():
    loop.run_until_complete(asyncio.sleep(0))
    loop.orders.put_nowait(1)
    loop.run_until_complete(asyncio.sleep(0))


plain, slotted, materialized, derived = Plain(), Slotted(), Materialized(), Derived()
hook, generator, local = make_hook(), producer(), threading.local()
by_secret, state, ordered = {}, {"step": 0, "history": []}, collections.OrderedDict()
banks, errors = collections.defaultdict(list), []
pending, simple = queue.Queue(), queue.SimpleQueue()
raw, typed = bytearray(), array.array("d")
bound = functools.partial(list.append, [])
variable = contextvars.ContextVar("variable", default=[])  # noqa: B039
loop = asyncio.new_event_loop()
task = loop.create_task(outer())

plant("Plain.kept", lambda: plain.kept.append(blob()))
plant("Plain.shared", lambda: Plain.shared.append(blob()))
plant("Slotted.kept", lambda: slotted.kept.append(blob()))
plant("Materialized.kept", lambda: materialized.kept.add(blob()))
plant("__main__.derived", lambda: derived.append(blob()))
plant("hook() activations", hook)
plant("remember() seen", remember)
plant("__main__.unbounded", lambda: unbounded(next(numbers)))
plant("__main__.bounded", lambda: bounded(next(numbers)))
plant("producer() backlog", lambda: next(generator))
plant("__main__.by_secret", lambda: by_secret.update({f"{SECRET} {next(numbers)}": blob()}))
plant("__main__.state", lambda: state["history"].append(blob()))
plant("__main__.ordered", lambda: ordered.update({next(numbers): blob()}))
plant("__main__.banks", lambda: banks[len(derived) % 2].append(blob()))
plant("__main__.errors", keep_error)
plant("__main__.pending", lambda: pending.put(blob()))
plant("__main__.simple", lambda: simple.put(blob()))
plant("__main__.raw", lambda: raw.extend(blob()))
plant("__main__.typed", lambda: typed.frombytes(blob()))
plant("__main__.bound", lambda: bound(blob()))
plant("__main__.variable", lambda: variable.get().append(blob()))
plant("inner() awaited", feed_coroutine)
plant("unreachable cycles", Looped)


def main():
    gc.disable()
    orders, done, outputs = queue.Queue(), queue.Queue(), []
    threading.Thread(target=side_thread, args=[orders, done], daemon=True).start()
    plant("side_thread() collected", lambda: (orders.put(1), done.get()))
    plant("__main__.local", lambda: None)
    words = [f"{number:050d}" for number in range(100_000)]
    expected["main() words"] = sys.getsizeof(words) + len(words) * (sys.getsizeof(words[0]) + 8)
    while True:
        for _ in range(8):
            outputs.append(blob())
            for _, add in adders:
                add()
        for path in ["main() outputs", *(path for path, _ in adders)]:
            expected[path] = len(outputs) * MIB // 2
        print("READY", flush=True)
        print("EXPECT", json.dumps(expected), flush=True)
        input()


main()
