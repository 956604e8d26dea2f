/* Keeps 3 MB a second from operator new, among blocks that are deleted and a new that throws. */
#include <cstdint>
#include <cstring>
#include <new>
#include <unistd.h>

#include "program.h"

struct Record {
	char bytes[3000];
};

SITE void keep()
{
	used(memset(used(new Record), 1, sizeof(Record))); /* culprit */
}

SITE void churn()
{
	for (int i = 0; i < 20; i++) {
		delete static_cast<Record *>(used(new Record));
		delete[] static_cast<char *>(used(new char[100]));
	}
}

SITE bool is_refused()
{
	try {
		used(new char[(size_t)used((void *)(SIZE_MAX / 4))]);
	} catch (const std::bad_alloc &) {
		return true;
	}
	return false;
}

int main(int argc, char **)
{
	double start_s = now_s();

	say("READY");
	for (long made = 0;; usleep(1000)) {
		for (; (double)made < 1000 * (now_s() - start_s); made++)
			keep();
		churn();
		if (argc > 1 && !is_refused())
			return 1;
	}
}
