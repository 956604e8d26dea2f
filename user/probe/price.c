#include "probe/price.h"

/* As in privileged/calibration.c, for the time that the programs measure themselves. */
#define BUSY_DISTURBANCE 1.3
/* A page fault has entered the kernel anyway, so its event costs only this part of a trap. */
#define FAULT_SHARE 0.3

double price__of_usage(const struct prices *prices, size_t row, bool is_stepped,
                       const struct probe_usage *usage)
{
	double entry_s = is_stepped ? prices->stepped_s
	                            : prices->emulated_s * (row == ROW_FAULT ? FAULT_SHARE : 1);
	double return_s = functions[row].spec.may_throw ? prices->stepped_s : prices->return_s;

	return (double)usage->entries * entry_s + (double)usage->returns * return_s +
	       BUSY_DISTURBANCE * (double)usage->busy_ns / 1e9;
}
