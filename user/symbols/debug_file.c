#include "symbols/debug_file.h"

#include <elfutils/libdwelf.h>
#include <string.h>
#include <zlib.h>

#define MAX_ID_BYTES      64
#define MAX_CHECKED_BYTES (256 << 20)

static bool belongs_to(Elf *debug_elf, Elf *module)
{
	const void *id, *own_id;
	ssize_t length = dwelf_elf_gnu_build_id(module, &own_id);
	GElf_Word checksum = 0;
	const char *image;
	size_t bytes;

	if (!elf64_getehdr(debug_elf) || elf64_getehdr(debug_elf)->e_ident[EI_DATA] != ELFDATA2LSB)
		return false;
	if (length > 0)
		return dwelf_elf_gnu_build_id(debug_elf, &id) == length &&
		       !memcmp(id, own_id, length);
	image = elf_rawfile(debug_elf, &bytes);
	return image && bytes <= MAX_CHECKED_BYTES && dwelf_elf_gnu_debuglink(module, &checksum) &&
	       crc32_z(0, (const Bytef *)image, bytes) == checksum;
}

/* The places where gdb looks. */
static GPtrArray *list_paths(const char *module_path, Elf *module)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *folder = g_path_get_dirname(module_path);
	GElf_Word checksum;
	const char *link = dwelf_elf_gnu_debuglink(module, &checksum);
	const void *id;
	ssize_t length = dwelf_elf_gnu_build_id(module, &id);

	if (length >= 2 && length <= MAX_ID_BYTES) {
		GString *path = g_string_new("/usr/lib/debug/.build-id/");

		for (ssize_t i = 0; i < length; i++)
			g_string_append_printf(path, i ? "%02x" : "%02x/",
			                       ((const uint8_t *)id)[i]);
		g_ptr_array_add(paths, g_string_free(g_string_append(path, ".debug"), false));
	}
	if (link) {
		g_ptr_array_add(paths, g_build_filename(folder, link, NULL));
		g_ptr_array_add(paths, g_build_filename(folder, ".debug", link, NULL));
		g_ptr_array_add(paths, g_build_filename("/usr/lib/debug", folder, link, NULL));
	}
	return paths;
}

Elf *debug_file__open(const struct process *process, const char *module_path, Elf *module)
{
	g_autoptr(GPtrArray) paths = list_paths(module_path, module);

	ptr_array_for_each (char, path, paths) {
		auto_close int fd = process__open_file(process, JOB_FILE_REGULAR, path);
		Elf *debug_elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);

		if (debug_elf && belongs_to(debug_elf, module) &&
		    !elf_cntl(debug_elf, ELF_C_FDDONE))
			return debug_elf;
		elf_end(debug_elf);
	}
	return NULL;
}
