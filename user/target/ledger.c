#include "target/ledger.h"

#include "base/file.h"
#include "probe_abi.h"

int64_t ledger__resident_bytes(const struct process *process)
{
	g_autofree char *status = file__read(process->proc_fd, "status");

	return file__number(status, "RssAnon") + file__number(status, "RssShmem") +
	       file__number(status, "VmSwap");
}

int64_t ledger__proportional_bytes(const struct process *process)
{
	g_autofree char *rollup = file__read(process->proc_fd, "smaps_rollup");

	return file__number(rollup, "Pss_Anon") + file__number(rollup, "Pss_Shmem") +
	       file__number(rollup, "SwapPss");
}

int64_t ledger__anonymous_bytes(const struct process *process)
{
	char statm[128] = "", *at = statm;
	int64_t resident_pages;

	if (pread(process->statm_fd, statm, sizeof(statm) - 1, 0) <= 0)
		return 0;
	g_ascii_strtoll(at, &at, 10);
	resident_pages = g_ascii_strtoll(at, &at, 10);
	return (resident_pages - g_ascii_strtoll(at, NULL, 10)) * (int64_t)PAGE_BYTES;
}
