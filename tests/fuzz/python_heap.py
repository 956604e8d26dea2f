"""Builds a small heap in the layout of CPython 3.11, from which fuzz_objects starts."""

import struct

START, PAGE = 0x10000, 4096
HEAP_TYPE, HAS_GC, MANAGED_DICT, METATYPE = 1 << 9, 1 << 14, 1 << 4, 1 << 31


class Heap:
    def __init__(self):
        self.data = bytearray(64)
        self.types = {}
        self.metatype = self.type("type", 408, METATYPE)
        self.set(self.metatype + 8, self.metatype)
        self.type("object", 16)
        for name, size in [("str", 80), ("bytes", 33), ("code", 184), ("bytearray", 56)]:
            self.type(name, size, item=name == "bytes")

    def block(self, *words, at=None):
        """Lay out a chunk of malloc's. `at` has further words by their offset."""
        size = max(8 * len(words), max(at or [0]) + 8) + 23 & ~15
        address = START + len(self.data) + 16
        self.data += struct.pack("QQ", 0, size + 16 | 1) + bytes(size)
        for offset, word in {**{8 * i: word for i, word in enumerate(words)}, **(at or {})}.items():
            self.set(address + offset, word)
        return address

    def set(self, address, word):
        struct.pack_into("Q", self.data, address - START, word)

    def raw(self, text):
        address = self.block(at={len(text): 0})
        self.data[address - START : address - START + len(text)] = text.encode()
        return address

    def type(self, name, size, flags=0, item=0, at=None):
        fields = {168: flags, 256: self.types.get("object", 0), 400: 0, **(at or {})}
        metatype = self.types.get("type", 0)
        self.types[name] = self.block(1, metatype, 0, self.raw(name), size, item, at=fields)
        return self.types[name]

    def object(self, name, *words, at=None):
        kind = self.types.get(name) or self.type(name, 16 + 8 * len(words), HAS_GC)
        return self.block(1, kind, *words, at=at)

    def str(self, text):
        padded = text.encode().ljust(len(text) + 8 & ~7, b"\0")
        characters = struct.unpack(f"{len(padded) // 8}Q", padded)
        return self.object("str", len(text), 0, 0b1100100, 0, *characters)

    def keys(self, items):
        words = [word for key, value in items.items() for word in (self.str(key), value)]
        return self.block(1, 3 << 8 | 1 << 16, 0, len(items), 0, *words)

    def dict(self, **items):
        return self.object("dict", len(items), 0, self.keys(items), 0)

    def list(self, *items):
        return self.object("list", len(items), self.block(*items), len(items))

    def tuple(self, *items):
        return self.object("tuple", len(items), *items)

    def cpp(self, name, *words, at=None):
        if name not in self.types:
            self.types[name] = self.block(0, self.block(0, self.raw(name), 0), 0) + 16
        return self.block(self.types[name], *words, at=at)

    def tensor_impl(self, number, device=0, meta=0):
        data = 1 << 32 | number << 24
        storage = self.cpp("N3c1011StorageImplE", 1, data, 0, data, device, 1 << 23)
        geometry = {56: 1, 64: 1 << 21, 104: 1, 152: 1 << 21, 160: 6}
        return self.cpp("N3c1010TensorImplE", 1, storage, meta, at=geometry)

    def tensor(self, number, device=0, grad_fn=0):
        meta = self.cpp("N5torch8autograd12AutogradMetaE", at={48: grad_fn})
        self.set(meta + 8, meta + 24)
        impl = self.tensor_impl(number, device, meta)
        tensor = self.object("torch._C.TensorBase", impl)
        self.set(impl + 48, tensor)
        return tensor


def with_cycle(heap):
    """End the heap with a pool, in which lies a list that holds only itself."""
    items = heap.block(0)
    heap.data += bytes(-len(heap.data) % PAGE)
    heap.set(items, START + len(heap.data) + 64)
    heap.data += struct.pack("QQQQIIII", 1, 0, 0, 0, 0, 3, 112, PAGE - 64)
    heap.data += struct.pack("8Q", START, START, 1, heap.types["list"], 1, items, 1, 0)
    return bytes(heap.data)


def build():
    heap = Heap()
    heap.type("module", 56, HAS_GC, at={288: 16})
    heap.type("tuple", 24, HAS_GC, item=8)
    names = heap.tuple(heap.str("self"), heap.str("batch"))
    fields = {56: 1, 96: names, 112: heap.str("train.py"), 120: heap.str("main")}
    code = heap.object("code", at=fields)
    own = {264: heap.dict(__module__=heap.str("__main__")), 872: heap.keys({"kept": 0})}
    heap.type("Logger", 16, HEAP_TYPE | HAS_GC | MANAGED_DICT, at=own)

    last = heap.cpp("N5torch8autograd4NodeE", heap.tensor_impl(9))
    edges = heap.block(last, 0)
    graph = heap.cpp("N5torch8autograd4NodeE", edges, edges + 16, edges + 16, 0)
    growing = heap.list(*(heap.tensor(number, number % 2) for number in range(4)))
    heap.set(growing + 16, 1)
    logger = heap.block(heap.block(growing), 0, 0, 0, 1, heap.types["Logger"]) + 32
    dtype = heap.block(1, 0, heap.type("numpy.float32", 24), ord("f"))
    shape = [1, heap.block(1 << 22), heap.block(4), 0, dtype, 4]
    cells = heap.tuple(heap.object("cell", heap.tensor(5, grad_fn=graph)))
    block = heap.block(0, *[heap.str("item")] * 64, 0)
    variables = heap.dict(
        array=heap.object("numpy.ndarray", 1 << 36, *shape),
        hook=heap.object("function", at={48: code, 56: heap.tuple(heap.list()), 72: cells}),
        queue=heap.object("collections.deque", 300, block, block, 0),
        seen=heap.object("set", 1, 1, 7, heap.block(heap.str("key"), at={120: 0})),
        image=heap.object("PIL.Image", heap.block(heap.block(at={256: 0}), 0)),
        raw=heap.object("bytearray", 1 << 20, 1 << 20, 1 << 40),
        paused=heap.object("generator", at={72: 0xFF << 24, 112: code, 160: heap.list()}),
    )
    heap.set(block + 65 * 8, block)
    modules = {name: heap.object("module", heap.dict()) for name in ["sys", "builtins"]}
    modules = heap.dict(**modules, __main__=heap.object("module", variables))
    frame = heap.block(at={8: variables, 32: code, 72: logger, 80: heap.tensor(6)})
    thread = heap.block(at={56: heap.block(0, frame), 224: 0})
    heap.set(START + 48, heap.block(0, 0, thread, modules))
    heap.set(START, 11 - 8)
    heap.set(START + 8, growing + 16 - START)
    return with_cycle(heap)
