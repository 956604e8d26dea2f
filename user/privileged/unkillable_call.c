#include "privileged/unkillable_call.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/base.h"

#define STACK_BYTES (256 << 10)

struct pending_call {
	void (*work)(void *context);
	void *context;
};

static int run_call(void *pointer)
{
	const struct pending_call *call = pointer;

	/* Out of reach of a kill by process group, or by name. */
	setpgid(0, 0);
	prctl(PR_SET_NAME, "uprobe-change");
	call->work(call->context);
	return 0;
}

void unkillable_call__run(void (*work)(void *context), void *context)
{
	char stack[STACK_BYTES] __attribute__((aligned(16)));
	struct pending_call call = {work, context};
	pid_t pid =
		clone(run_call, stack + sizeof(stack), CLONE_VM | CLONE_FILES | CLONE_VFORK, &call);

	if (pid < 0)
		work(context);
	else
		waitpid(pid, NULL, __WCLONE);
}
