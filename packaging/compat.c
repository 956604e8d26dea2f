/* What the portable build's objects and libraries call, and glibc 2.28 lacks. */

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int close_range(unsigned first, unsigned last, int flags)
{
	return (int)syscall(SYS_close_range, first, last, flags);
}

#define NAME(name) [SIG##name] = #name

const char *sigabbrev_np(int number)
{
	static const char *const names[NSIG] = {
		NAME(HUP),  NAME(INT),    NAME(QUIT), NAME(ILL),    NAME(TRAP), NAME(ABRT),
		NAME(BUS),  NAME(FPE),    NAME(KILL), NAME(USR1),   NAME(SEGV), NAME(USR2),
		NAME(PIPE), NAME(ALRM),   NAME(TERM), NAME(STKFLT), NAME(CHLD), NAME(CONT),
		NAME(STOP), NAME(TSTP),   NAME(TTIN), NAME(TTOU),   NAME(URG),  NAME(XCPU),
		NAME(XFSZ), NAME(VTALRM), NAME(PROF), NAME(WINCH),  NAME(POLL), NAME(PWR),
		NAME(SYS),
	};

	return number > 0 && number < NSIG ? names[number] : NULL;
}

/* Stands for every function of GnuTLS. The HTTP server initializes it, and never uses TLS. */
int no_tls(void)
{
	return 0;
}
