/* Memory that grows with no allocation: pages that are touched, and files written in tmpfs. */
#pragma once

#include "call.bpf.h"

#define TMPFS_MAGIC 0x01021994
#define MINOR_MASK  0xfffff

/* The user's registers, also when the kernel touched a page or forked on the user's behalf. */
static __always_inline const struct pt_regs *user_regs(void)
{
	return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

/* Notes the pool's state, if the page extends one of Python's pools. */
static __always_inline void look_at_pool(struct touch *touch)
{
	__u64 address = touch->address;
	struct pool_header header = {};

	if (address % POOL_BYTES >= PAGE_BYTES)
		bpf_probe_read_user(&header, sizeof(header), (void *)(address & ~(POOL_BYTES - 1)));
	if (!pool_is_valid(&header, POOL_BYTES))
		return;
	touch->pool_blocks = header.blocks;
	if (header.blocks >= 2)
		touch->neighbour_address =
			pool_mark_address(address, header.blocks, pool_block_bytes(&header));
}

static __always_inline void mark_neighbour(struct touch *touch)
{
	struct object_mark *mark = &touch->neighbour;

	bpf_probe_read_user(mark->words, sizeof(mark->words), (void *)touch->neighbour_address);
	for (int i = 0; i < MARK_WORDS; i++)
		bpf_probe_read_user(&mark->values[i], sizeof(mark->values[i]),
		                    (void *)(mark->words[i] + VALUE_OFFSET));
}

/* Growth touches each page once. What is transient comes back to the same ones. */
static __always_inline void on_touch(struct probe_process *process, __u64 cookie, __u64 address)
{
	struct block_key key = {address & ~(GRANULE_BYTES - 1), process->generation, KEY_ADDRESS};
	struct touch *known, touch = {.address = address, .faults = 1};
	const struct pt_regs *regs;
	__u8 byte;

	if (is_wanted(process, ACCOUNT_PYTHON))
		look_at_pool(&touch);
	if (touch.pool_blocks)
		key.address = address & ~(PAGE_BYTES - 1);
	known = bpf_map_lookup_elem(&touches, &key);
	/* The event comes before the fault is handled, so only a protected page can be read. */
	if (known && (known->address ^ address) >= PAGE_BYTES)
		known->faults += is_wanted(process, ACCOUNT_TOUCHED);
	else if (known && !known->is_repeated)
		known->is_repeated = bpf_probe_read_user(&byte, 1, (void *)address) != 0;
	if (known || !is_wanted(process, ACCOUNT_TOUCHED))
		return;
	touch.was_present = !bpf_probe_read_user(&byte, 1, (void *)address);
	if (touch.neighbour_address)
		mark_neighbour(&touch);
	regs = user_regs();
	touch.stack_id = take_stack(&(struct unwind_regs){regs->ip, regs->sp, regs->bp, regs->bx},
	                            cookie, FAMILY_FAULT);
	bpf_map_update_elem(&touches, &key, &touch, BPF_NOEXIST);
}

static __always_inline struct inode *inode_of(__u32 fd)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = 0;

	if (fd < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
	return BPF_CORE_READ(file, f_inode);
}

/* Returns the file's key and sets its size, or returns 0 if it is not in tmpfs. */
__noinline __u64 look_at_file(__u32 fd, struct block *block)
{
	struct inode *inode = inode_of(fd);

	if (!block || BPF_CORE_READ(inode, i_sb, s_magic) != TMPFS_MAGIC)
		return 0;
	block->extent_bytes = 512 * BPF_CORE_READ(inode, i_blocks);
	return inode_key(BPF_CORE_READ(inode, i_sb, s_dev) & MINOR_MASK,
	                 BPF_CORE_READ(inode, i_ino));
}

/* Notes a file's size before its first write. User space finds out what it has gained since. */
__noinline int on_write(__u64 cookie, const struct hit *hit)
{
	struct probe_process *process = process_of(cookie);
	struct block block = {.account = ACCOUNT_WRITTEN};
	struct block_key key = {.space = KEY_INODE};

	if (!process || !hit || !is_wanted(process, ACCOUNT_WRITTEN))
		return 0;
	key.address = look_at_file(argument(hit, SPEC(cookie)->address_arg), &block);
	key.generation = process->generation;
	if (!key.address || bpf_map_lookup_elem(&blocks, &key))
		return 0;
	block.epoch = process->settings.epoch;
	block.stack_id = stack_at_entry(hit, cookie, FAMILY_FILE);
	return record_block(cookie, &key, &block, TABLE_BLOCKS);
}
