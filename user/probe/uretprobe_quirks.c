#include "probe/uretprobe_quirks.h"

#include <bpf/btf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"

#define SYS_URETPROBE 335

enum outcome {
	REACHED = 40,
	NOT_REACHED
};

static void exit_reached(int number)
{
	(void)number;
	_exit(REACHED);
}

static void reject_uretprobe(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_URETPROBE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {G_N_ELEMENTS(filter), filter};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		_exit(NOT_REACHED);
}

/* Called from outside a trampoline, the system call answers with SIGILL. */
static bool reaches_uretprobe(bool filtered)
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		signal(SIGILL, exit_reached);
		if (filtered)
			reject_uretprobe();
		syscall(SYS_URETPROBE);
		_exit(NOT_REACHED);
	}
	return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
	       WEXITSTATUS(status) == REACHED;
}

static bool has_uretprobe_symbol(void)
{
	struct btf *btf = btf__load_vmlinux_btf();
	bool found = !btf ||
	             btf__find_by_name_kind(btf, "arch_uprobe_trampoline", BTF_KIND_FUNC) > 0 ||
	             btf__find_by_name_kind(btf, "arch_uretprobe_trampoline", BTF_KIND_FUNC) > 0;

	btf__free(btf);
	return found;
}

bool uretprobe_quirks__is_assumed(const char *name)
{
	g_auto(GStrv) names = g_strsplit(g_getenv("MEMTRACE_ASSUME") ?: "", ",", -1);

	return g_strv_contains((const char *const *)names, name);
}

enum trampoline uretprobe_quirks__test_kernel(void)
{
	if (uretprobe_quirks__is_assumed("filtered-trampoline"))
		return TRAMPOLINE_FILTERED_SYSCALL;
	if (reaches_uretprobe(true))
		return TRAMPOLINE_SYSCALL;
	/* If memtrace is itself under a filter, the call fails as if it did not exist. */
	if (prctl(PR_GET_SECCOMP) ? has_uretprobe_symbol() : reaches_uretprobe(false))
		return TRAMPOLINE_FILTERED_SYSCALL;
	return TRAMPOLINE_BREAKPOINT;
}

const char *uretprobe_quirks__of_target(enum trampoline trampoline, const char *status)
{
	const char *features = file__field(status, "x86_Thread_features");

	if (trampoline == TRAMPOLINE_FILTERED_SYSCALL && file__number(status, "Seccomp"))
		return "On this kernel, return probes crash a process under seccomp "
		       "(CVE-2025-21834), "
		       "so no stacks are taken. Use kernel 6.12.14, 6.13.3 or later, or run the "
		       "job "
		       "without a seccomp profile.";
	if (trampoline == TRAMPOLINE_BREAKPOINT && features &&
	    g_strstr_len(features, (gssize)strcspn(features, "\n"), "shstk"))
		return "On this kernel, return probes crash a process with a shadow stack, so no "
		       "stacks "
		       "are taken. Use kernel 6.11 or later, or run the job without one.";
	return NULL;
}
