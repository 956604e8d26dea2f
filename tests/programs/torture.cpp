/*
 * Does everything that a probe could disturb, and prints a digest of each round: torture PLUGIN
 * A round's digest depends only on its seed, of which there are a few.
 */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "program.h"

using digest = unsigned long;

constexpr int SEEDS = 4, THREADS = 12;
static const char *plugin;
static thread_local volatile sig_atomic_t last_signal;

static digest mix(digest sum, digest word)
{
	return (sum ^ word) * 0x100000001b3 + (sum >> 31);
}

static digest compute(digest seed)
{
	std::map<std::string, double> table;
	double sum = 0;

	for (int i = 0; i < 12; i++) {
		sum += std::sqrt(double(seed % 1000 + i));
		table[std::string(20 + (seed + i) % 7, 'a')] += sum;
	}
	for (const auto &[name, value] : table)
		seed = mix(mix(seed, name.size()), digest(std::ldexp(value, 40)));
	return seed;
}

static digest allocate(digest seed)
{
	auto *words = static_cast<digest *>(used(calloc(64, sizeof(digest))));
	void *aligned = nullptr;

	words[63] = seed;
	words = static_cast<digest *>(used(realloc(words, seed % 2 ? 300000 : 3000)));
	seed = mix(mix(words[63], words[5]), posix_memalign(&aligned, 256, 100));
	seed = mix(seed, digest(aligned) % 256);
	free(words);
	free(aligned);
	words = static_cast<digest *>(
		mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	*words = seed;
	words = static_cast<digest *>(mremap(words, 4096, 65536, MREMAP_MAYMOVE));
	seed = *words;
	munmap(words, 65536);
	return seed;
}

static digest fail(digest seed)
{
	try {
		used(operator new(1UL << 60));
	} catch (const std::bad_alloc &) {
		seed = mix(seed, 1);
	}
	try {
		throw std::runtime_error(std::string(30 + seed % 9, 'x'));
	} catch (const std::exception &error) {
		return mix(seed, strlen(error.what()));
	}
}

static digest load(digest seed)
{
	void *library = dlopen(plugin, RTLD_NOW);

	seed = mix(seed, dlsym(library, "plugin_keep") != nullptr);
	return mix(seed, dlclose(library));
}

static digest spawn(digest seed, bool execs)
{
	std::string word = std::to_string(seed);
	pid_t child = fork();
	int status = -1;

	if (!child && execs)
		execl("/proc/self/exe", "torture", "child", word.c_str(), nullptr);
	if (!child)
		_exit(int(allocate(compute(seed)) % 100));
	waitpid(child, &status, 0);
	return mix(seed, status);
}

static digest work(digest seed, int thread)
{
	seed = fail(allocate(compute(mix(seed, thread))));
	last_signal = 0;
	raise(SIGUSR1);
	seed = mix(seed, last_signal);
	return thread < 2 ? spawn(seed, thread) : seed;
}

static void on_signal(int number)
{
	if (number == SIGUSR1)
		last_signal = number;
}

/* Like Docker's profile of old, it refuses the system call behind return probes. */
static void confine()
{
	sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	sock_fprog program = {std::size(filter), filter};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		abort();
}

int main(int argc, char **argv)
{
	itimerval often = {{0, 3000}, {0, 3000}};

	if (argc == 3)
		return int(fail(compute(strtoul(argv[2], nullptr, 10))) % 100);
	plugin = argv[1];
	confine();
	signal(SIGUSR1, on_signal);
	signal(SIGALRM, on_signal);
	setitimer(ITIMER_REAL, &often, nullptr);
	say("READY");
	for (int seed = 0;; seed = (seed + 1) % SEEDS) {
		std::vector<std::thread> threads;
		digest results[THREADS], sum = load(seed);

		threads.reserve(THREADS);
		for (int i = 0; i < THREADS; i++)
			threads.emplace_back([&results, i, seed] { results[i] = work(seed, i); });
		for (int i = 0; i < THREADS; i++) {
			threads[i].join();
			sum = mix(sum, results[i]);
		}
		say((std::to_string(seed) + " " + std::to_string(sum)).c_str());
		std::this_thread::sleep_for(std::chrono::milliseconds(30));
	}
}
