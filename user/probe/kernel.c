#include "probe/kernel.h"

#include <bpf/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "probes.skel.h"

#define BATCH_SIZE 2048
/* Without a governor, new stacks come as fast as the target can make them. */
#define EXACT_RING_BYTES    (128 << 20)
#define SLOTS_BYTES(kernel) ((kernel)->opts.max_processes * sizeof(struct probe_process))

struct kernel {
	struct kernel_opts opts;
	enum link_kind link_kind;
	enum trampoline trampoline;
	struct probes_bpf *skeleton;
	struct ring_buffer *ring;
	double deadline_s;
	struct probe_process *slots;
	int next_slot;
	int linked_processes[MAX_FUNCTIONS];
	GArray **held; /* by table, or NULL */
	/* The rules sent lately. A burst of misses asks for the same ones over and over. */
	struct taught {
		struct rule_key key;
		double at_s;
	} taught[4096];
};

static int print_libbpf(enum libbpf_print_level level, const char *format, va_list args)
{
	return level == LIBBPF_WARN && g_getenv("MEMTRACE_DEBUG") ? vfprintf(stderr, format, args)
	                                                          : 0;
}

static int on_event(void *context, void *data, size_t bytes)
{
	struct kernel *kernel = context;
	const struct stack_event *event = data;

	/* Anything shorter only wakes us. */
	if (bytes == sizeof(struct memory_copy))
		kernel->opts.on_memory_copy(kernel->opts.context, data);
	else if (bytes >= sizeof(*event) && event->copy_bytes <= bytes - sizeof(*event))
		kernel->opts.on_stack(kernel->opts.context, event);
	return now_s() > kernel->deadline_s ? -ETIME : 0;
}

static int explain_load_failure(int code, struct error *error)
{
	if (code == EPERM)
		return error__set(error, code,
		                  REMEDY_PRIVILEGES " Kernel lockdown forbids tracing too.",
		                  "cannot load BPF programs: operation not permitted");
	return error__set(error, code,
	                  "memtrace needs Linux 5.15 or later with CONFIG_BPF_EVENTS and "
	                  "CONFIG_UPROBE_EVENTS. MEMTRACE_DEBUG=1 shows the kernel's reason.",
	                  "cannot load BPF programs: %s", g_strerror(code));
}

static int load(struct kernel *kernel)
{
	struct probes_bpf *skeleton = probes_bpf__open();
	LIBBPF_OPTS(bpf_test_run_opts, once);
	void *slots;
	int err;

	kernel->skeleton = skeleton;
	if (!skeleton)
		return -errno;
	for (size_t i = 0; i < function_count; i++)
		skeleton->rodata->call_specs[i] = functions[i].spec;
	skeleton->rodata->use_sessions = kernel->link_kind == LINK_SESSION;
	skeleton->rodata->ignores_victim = uretprobe_quirks__is_assumed("old-oom-tracepoint");
	bpf_map__set_max_entries(skeleton->maps.processes, kernel->opts.max_processes);
	link__prepare(skeleton->progs.on_probe, kernel->link_kind);
	link__prepare(skeleton->progs.on_plain_probe, LINK_MULTI);
	bpf_program__set_autoload(skeleton->progs.on_plain_probe,
	                          kernel->link_kind == LINK_SESSION);
	if (kernel->opts.is_exact)
		bpf_map__set_max_entries(skeleton->maps.events, EXACT_RING_BYTES);
	err = bpf_map__set_max_entries(skeleton->maps.blocks, kernel->opts.max_blocks)
	              ?: probes_bpf__load(skeleton);
	if (err)
		return err;
	slots = mmap(NULL, SLOTS_BYTES(kernel), PROT_READ | PROT_WRITE, MAP_SHARED,
	             bpf_map__fd(skeleton->maps.processes), 0);
	if (slots == MAP_FAILED)
		return -errno;
	kernel->slots = slots;
	kernel->ring = ring_buffer__new(bpf_map__fd(skeleton->maps.events), on_event, kernel, NULL);
	if (!kernel->ring ||
	    bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.learn_namespace), &once))
		return -errno;
	/* The tracepoints. They act only on the processes that are enrolled. */
	bpf_program__set_autoattach(skeleton->progs.learn_namespace, false);
	return probes_bpf__attach(skeleton);
}

int kernel__load(const struct kernel_opts *opts, struct kernel **out, struct error *error)
{
	struct kernel *kernel;
	int err;

	if (access(KERNEL_BTF, R_OK))
		return error__set(error, ENOENT, REMEDY_BTF,
		                  "this kernel has no BTF at " KERNEL_BTF);
	libbpf_set_print(print_libbpf);
	kernel = g_new0(struct kernel, 1);
	kernel->opts = *opts;
	/* This forks, so it comes before there is a descriptor for a child to hold. */
	kernel->trampoline = uretprobe_quirks__test_kernel();
	kernel->link_kind = link__best_kind(opts->newest_link);
	err = load(kernel);
	if (err) {
		kernel__free(kernel);
		return explain_load_failure(-err, error);
	}
	*out = kernel;
	return 0;
}

void kernel__free(struct kernel *kernel)
{
	if (!kernel)
		return;
	link__wait_closed();
	ring_buffer__free(kernel->ring);
	if (kernel->slots)
		munmap(kernel->slots, SLOTS_BYTES(kernel));
	probes_bpf__destroy(kernel->skeleton);
	g_free(kernel);
}

enum link_kind kernel__link_kind(const struct kernel *kernel)
{
	return kernel->link_kind;
}

enum trampoline kernel__trampoline(const struct kernel *kernel)
{
	return kernel->trampoline;
}

int kernel__events_fd(const struct kernel *kernel)
{
	return ring_buffer__epoll_fd(kernel->ring);
}

bool kernel__consume(struct kernel *kernel, double deadline_s)
{
	kernel->deadline_s = deadline_s;
	return ring_buffer__consume(kernel->ring) >= 0;
}

void kernel__teach(void *context, const struct rule_key *key, const struct unwind_rule *rule)
{
	struct kernel *kernel = context;
	struct taught *taught =
		&kernel->taught[hash_mix(key->generation, key->pc) % G_N_ELEMENTS(kernel->taught)];

	/* The kernel may evict a rule, so it is not withheld for long. */
	if (!memcmp(&taught->key, key, sizeof(*key)) && kernel->deadline_s < taught->at_s + 1)
		return;
	*taught = (struct taught){*key, now_s()};
	bpf_map_update_elem(bpf_map__fd(kernel->skeleton->maps.rules), key, rule, BPF_NOEXIST);
}

int kernel__claim_slot(struct kernel *kernel, uint32_t generation)
{
	/* In turn, so that a slot rests while the links of its last process are still closing. */
	for (uint32_t tries = 0; tries < kernel->opts.max_processes; tries++) {
		int slot = kernel->next_slot;

		kernel->next_slot = (slot + 1) % (int)kernel->opts.max_processes;
		if (!kernel->slots[slot].generation) {
			kernel->slots[slot] = (struct probe_process){.generation = generation};
			return slot;
		}
	}
	return -1;
}

int *kernel__linked_processes(struct kernel *kernel)
{
	return kernel->linked_processes;
}

int kernel__free_slots(const struct kernel *kernel)
{
	int count = 0;

	for (uint32_t i = 0; i < kernel->opts.max_processes; i++)
		count += !kernel->slots[i].generation;
	return count;
}

volatile struct probe_process *kernel__slot(const struct kernel *kernel, int slot)
{
	return &kernel->slots[slot];
}

static bool needs_returns(const GArray *sites)
{
	array_for_each (struct site, site, sites)
		if (call_needs_return(&functions[site->row].spec))
			return true;
	return false;
}

int kernel__link(const struct kernel *kernel, struct link *link, const struct process *process,
                 int slot, const GArray *sites)
{
	if (!sites->len)
		return link__open_faults(link, kernel->skeleton->progs.on_fault, process, slot);
	/*
	 * A session asks for a return probe in every other process that has the same breakpoint,
	 * where its program does not run to decline it. An exception through that would abort.
	 */
	if (kernel->link_kind == LINK_SESSION && !needs_returns(sites))
		return link__open(link, LINK_MULTI, kernel->skeleton->progs.on_plain_probe,
		                  process->pid, slot, sites);
	return link__open(link, kernel->link_kind, kernel->skeleton->progs.on_probe, process->pid,
	                  slot, sites);
}

void kernel__enrol(const struct kernel *kernel, const struct process *process, uint32_t job,
                   int slot)
{
	struct member_entry entry = {{.address = process->pid},
	                             {process->started_ticks, job, slot}};

	bpf_map_update_elem(bpf_map__fd(kernel->skeleton->maps.members), &entry.key, &entry.member,
	                    BPF_ANY);
}

bool kernel__find_member(const struct kernel *kernel, pid_t pid, struct member *member)
{
	return !bpf_map_lookup_elem(bpf_map__fd(kernel->skeleton->maps.members),
	                            &(struct block_key){.address = pid}, member) &&
	       member->started_ticks == process__started_ticks(pid);
}

static const struct bpf_map *map_of(const struct kernel *kernel, enum table table)
{
	const struct probes_bpf *skeleton = kernel->skeleton;
	const struct bpf_map *maps[] = {
		[TABLE_BLOCKS] = skeleton->maps.blocks,
		[TABLE_MAPPINGS] = skeleton->maps.mappings,
		[TABLE_CUDA] = skeleton->maps.cuda_blocks,
		[TABLE_TOUCHES] = skeleton->maps.touches,
		[TABLE_SPAWNED] = skeleton->maps.spawned,
		[TABLE_MEMBERS] = skeleton->maps.members,
		[TABLE_TOTALS] = skeleton->maps.totals,
	};

	return maps[table];
}

/* Both kinds of key have the same size, and the generation at the same place. */
G_STATIC_ASSERT(sizeof(struct block_key) == sizeof(struct total_key));
G_STATIC_ASSERT(offsetof(struct block_key, generation) == offsetof(struct total_key, generation));

static GArray *read_all(const struct kernel *kernel, enum table table)
{
	const struct bpf_map *map = map_of(kernel, table);
	size_t value_bytes = bpf_map__value_size(map),
	       entry_bytes = sizeof(struct total_key) + value_bytes;
	GArray *entries = g_array_new(false, false, entry_bytes);
	g_autofree struct total_key *keys = g_new(struct total_key, BATCH_SIZE);
	g_autofree char *values = g_malloc(BATCH_SIZE * value_bytes);
	uint32_t position = 0;

	/* Batches go by bucket, so that an entry deleted meanwhile does not restart the reading. */
	for (int err = 0, first = true; !err; first = false) {
		uint32_t count = BATCH_SIZE;

		err = bpf_map_lookup_batch(bpf_map__fd(map), first ? NULL : &position, &position,
		                           keys, values, &count, NULL);
		for (size_t i = 0; (!err || err == -ENOENT) && i < count; i++) {
			size_t offset = entries->len * entry_bytes;
			char *entry = g_array_set_size(entries, entries->len + 1)->data + offset;

			memcpy(entry, &keys[i], sizeof(keys[i]));
			memcpy(entry + sizeof(keys[i]), values + i * value_bytes, value_bytes);
		}
	}
	return entries;
}

GArray *kernel__read_table(const struct kernel *kernel, enum table table, uint32_t generation)
{
	g_autoptr(GArray) all = kernel->held && kernel->held[table]
	                                ? g_array_ref(kernel->held[table])
	                                : read_all(kernel, table);
	size_t entry_bytes = g_array_get_element_size(all);
	GArray *entries = g_array_new(false, false, entry_bytes);

	for (size_t i = 0; i < all->len; i++) {
		const struct total_key *key = (void *)(all->data + i * entry_bytes);

		if (key->generation == generation)
			g_array_append_vals(entries, key, 1);
	}
	if (kernel->held && !kernel->held[table])
		kernel->held[table] = g_array_ref(all);
	return entries;
}

size_t kernel__count_entries(const struct kernel *kernel, enum table table)
{
	g_autoptr(GArray) all = read_all(kernel, table);

	return all->len;
}

void kernel__hold_tables(struct kernel *kernel, bool is_on)
{
	for (size_t i = 0; kernel->held && i < TABLES; i++)
		g_clear_pointer(&kernel->held[i], g_array_unref);
	g_free(kernel->held);
	kernel->held = is_on ? g_new0(GArray *, TABLES) : NULL;
}

bool kernel__delete(const struct kernel *kernel, enum table table, const void *key)
{
	return !bpf_map_delete_elem(bpf_map__fd(map_of(kernel, table)), key);
}
