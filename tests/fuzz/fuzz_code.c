/* Machine code, as it is read to place a probe and to infer an unwind rule. */
#include "fuzz.h"

#include "probe/arch/x86/placement.h"
#include "symbols/arch/x86/inference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct unwind_rule rule = inference__rule(data, bytes, bytes - 1);

	g_assert_true(rule.status == UNWIND_CUT || rule.cfa.offset > 0);
	g_assert_true(placement__choose(data, bytes).offset <= bytes);
	return 0;
}
