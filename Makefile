# `make` builds build/memtrace. `make demo` and `make test` also install what they need.

BUILD   ?= build
CLANG   ?= clang
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
CFLAGS  ?= -O2 -g
WARN    := -Wall -Wextra $(if $(WERROR),-Werror)
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
# Large downloads are kept outside the checkout, and shared between clones.
export MEMTRACE_CACHE ?= $(HOME)/.cache/memtrace
VENV    := $(MEMTRACE_CACHE)/venv/bin
SITE_PACKAGES = $(wildcard $(MEMTRACE_CACHE)/venv/lib/python3*/site-packages)

PACKAGES  := libbpf libdw libelf capstone jansson glib-2.0 sqlite3 zlib libmicrohttpd libacl
INCLUDES   = -D_GNU_SOURCE -Iinclude -Iuser -isystem $(BUILD) \
	     $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
USER_FLAGS = -std=gnu11 $(WARN) $(INCLUDES)
BPF_FLAGS := -g -O2 -target bpf -mcpu=v3 $(WARN) -Iinclude -Ivmlinux/x86
LIBS       = $(shell pkg-config --libs $(PACKAGES)) -liberty -lm -pthread

ifdef SANITIZE
CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all
endif

SOURCES  := $(wildcard user/*/*.c)
OBJECTS  := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY  := $(filter-out %/cli/main.o,$(OBJECTS))
UNIT     := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
PROGRAMS := $(wildcard tests/programs/*.c tests/programs/*.cpp)
TARGETS  := $(patsubst %,$(BUILD)/%,$(basename $(PROGRAMS)))
TARGETS  := $(foreach path,$(TARGETS),$(path)$(if $(findstring /programs/lib,$(path)),.so))
C_FILES  := $(wildcard bpf/* include/*.h vmlinux/*/*.h user/*/*.[ch] tests/*/*.[ch] tests/*/*.cpp)

.PHONY: all test-programs demo test test-long test-gpu lint lint-c lint-rest format acceptance overhead clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/memtrace

$(BUILD)/memtrace: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/%.o: %.c | $(BUILD)/probes.skel.h
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/user/report/html.o: $(wildcard user/report/page.*)

$(BUILD)/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h include/*.h vmlinux/x86/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@.full $<
	$(BPFTOOL) gen object $@ $@.full

$(BUILD)/%.skel.h: $(BUILD)/%.bpf.o
	$(BPFTOOL) gen skeleton $< name $*_bpf > $@

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

# What the tests trace: optimized, and without frame pointers.
TARGET_FLAGS := -O2 -g -fomit-frame-pointer -pthread -D_GNU_SOURCE $(WARN)

$(BUILD)/tests/programs/lib%.so: tests/programs/lib%.c tests/programs/program.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -shared -fPIC -o $@ $<

$(BUILD)/tests/programs/%: tests/programs/%.c tests/programs/program.h
	@mkdir -p $(@D)
	$(CC) $(TARGET_FLAGS) -o $@ $<

$(BUILD)/tests/programs/%: tests/programs/%.cpp tests/programs/program.h
	@mkdir -p $(@D)
	$(CXX) $(TARGET_FLAGS) -std=c++17 -o $@ $<

$(BUILD)/tests/cuda/built: $(wildcard tests/cuda/*)
	CC="$(CC)" tests/cuda/build $(SITE_PACKAGES) $(@D) $(TARGET_FLAGS)
	touch $@

test-programs: $(UNIT) $(TARGETS) $(BUILD)/tests/cuda/built

demo:
	tools/setup demo
	$(MAKE) all
	$(SUDO) tools/demo $(BUILD)/memtrace

test:
	tools/setup test
	$(MAKE) -j$$(nproc) all test-programs
	$(SUDO) env MEMTRACE_CACHE=$(MEMTRACE_CACHE) MEMTRACE_BUILD=$(abspath $(BUILD)) \
		$(VENV)/python -B -m pytest -n 4 --dist worksteal $(TESTS)

test-long:
	tools/setup test
	$(VENV)/pip install -q transformers accelerate
	$(MAKE) -j$$(nproc) all test-programs
	$(SUDO) env MEMTRACE_LONG=1 MEMTRACE_BUILD=$(abspath $(BUILD)) \
		$(VENV)/python -B -m pytest -rP tests/test_long.py tests/test_post_mortem.py \
		tests/test_recording.py

test-gpu:
	tools/setup test
	$(MAKE) -j$$(nproc) all
	$(VENV)/python -c 'import torch; assert torch.cuda.is_available(), "PyTorch finds no GPU"'
	$(SUDO) env MEMTRACE_REAL_GPU=1 MEMTRACE_BUILD=$(abspath $(BUILD)) \
		$(VENV)/python -B -m pytest tests/test_gpu.py
	$(SUDO) $(VENV)/python -B tools/pace.py --memtrace $(BUILD)/memtrace \
		-- $(VENV)/python tests/jobs/gpu_loop.py loss {counter}

lint: lint-c lint-rest

lint-c: $(BUILD)/probes.skel.h
	clang-format --dry-run -Werror $(C_FILES)
	printf '%s\n' $(SOURCES) $(wildcard tests/unit/*.c) $(filter %.c,$(PROGRAMS)) | \
		xargs -P$$(nproc) -I{} clang-tidy --quiet {} -- $(USER_FLAGS)
	clang-tidy --quiet --checks=-clang-analyzer-cplusplus.NewDeleteLeaks \
		$(filter %.cpp,$(PROGRAMS)) -- -std=c++17 $(WARN)
	clang-tidy --quiet bpf/*.c -- $(BPF_FLAGS)

# What needs the packages from PyPI.
lint-rest:
	clang-tidy --quiet tests/cuda/*.c -- -D_GNU_SOURCE $(WARN) \
		-isystem $(wildcard $(SITE_PACKAGES)/nvidia/cu[0-9]*/include)
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy

format:
	clang-format -i $(C_FILES)
	$(VENV)/ruff format .

acceptance: all
	$(SUDO) $(VENV)/python -B tools/score.py --memtrace $(BUILD)/memtrace

overhead: all
	for model in mlp transformer; do for health in "" --healthy; do \
		$(SUDO) $(VENV)/python -B tools/overhead.py --model $$model $$health \
			-- $(BUILD)/memtrace -p {pid} || exit; \
	done; done

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(UNIT:=.d)
