#include "target/maps.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "probe_abi.h"

#define PAGEMAP_PRESENT        (1ULL << 63)
#define PAGEMAP_SWAPPED        (1ULL << 62)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define PAGES_PER_READ         256
#define READS_PER_RANGE        16

static bool take_hex(char **at, char separator, uint64_t *number)
{
	char *start = *at;

	*number = g_ascii_strtoull(start, at, 16);
	return *at > start && **at == separator && ++*at;
}

static bool parse_line(char *at, struct region *region)
{
	uint64_t major, minor;

	if (!take_hex(&at, '-', &region->start) || !take_hex(&at, ' ', &region->end) ||
	    strnlen(at, 5) < 5)
		return false;
	region->writable = at[1] == 'w';
	region->executable = at[2] == 'x';
	region->shared = at[3] == 's';
	at += 5;
	if (!take_hex(&at, ' ', &region->file_offset) || !take_hex(&at, ':', &major) ||
	    !take_hex(&at, ' ', &minor))
		return false;
	region->device = major << 32 | minor;
	region->inode = g_ascii_strtoull(at, &at, 10);
	region->name = at + strspn(at, " ");
	return region->start < region->end;
}

struct maps *maps__parse(char *text)
{
	struct maps *maps = g_new0(struct maps, 1);
	uint64_t covered = 0;

	maps->regions = array_of(struct region);
	maps->text = text;
	while (text) {
		struct region region;

		/* The address space can change between two reads, which repeats or reorders lines.
		 */
		if (parse_line(strsep(&text, "\n"), &region) && region.start >= covered) {
			g_array_append_val(maps->regions, region);
			covered = region.end;
		}
	}
	return maps;
}

struct maps *maps__read(const struct process *process)
{
	char *text = file__read(process->proc_fd, "maps");

	if (!process__is_current(process))
		g_clear_pointer(&text, g_free);
	return maps__parse(text);
}

void maps__free(struct maps *maps)
{
	if (!maps)
		return;
	g_array_unref(maps->regions);
	g_free(maps->text);
	g_free(maps);
}

static int compare_address(const void *key, const void *element)
{
	const struct region *region = element;
	uint64_t address = *(const uint64_t *)key;

	return address < region->start ? -1 : address >= region->end;
}

const struct region *maps__find(const struct maps *maps, uint64_t address)
{
	if (!maps->regions->len)
		return NULL;
	return bsearch(&address, maps->regions->data, maps->regions->len, sizeof(struct region),
	               compare_address);
}

uint64_t maps__resident_bytes(const struct process *process, uint64_t start, uint64_t bytes)
{
	uint64_t pages = bytes / PAGE_BYTES, looked = 0, resident = 0;
	uint64_t stride = MAX(pages / READS_PER_RANGE, PAGES_PER_READ);

	for (uint64_t page = 0; page < pages; page += stride) {
		uint64_t entries[PAGES_PER_READ];
		ssize_t got =
			pread(process->pagemap_fd, entries, 8 * MIN(pages - page, PAGES_PER_READ),
		              (off_t)(8 * (start / PAGE_BYTES + page)));

		for (ssize_t i = 0; i < got / 8; i++, looked++)
			resident += entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) &&
			            !(entries[i] & PAGEMAP_FILE_OR_SHARED);
	}
	return looked ? (uint64_t)((double)bytes * ((double)resident / (double)looked)) : 0;
}
