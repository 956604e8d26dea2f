/* Four threads keep known blocks from C++'s operators, and throw. test_exact.py has the sums. */
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "program.h"

namespace shop
{

struct alignas(128) Wide {
	char bytes[384];
};

template <typename Item> struct Shelf {
	static SITE void by_new()
	{
		used(new Item);
	}
};

SITE void by_array_new()
{
	used(new int[25]);
}

SITE void by_nothrow_new()
{
	used(new (std::nothrow) char[19]);
}

SITE void by_vector()
{
	alignas(std::vector<long>) char room[sizeof(std::vector<long>)];
	auto *numbers = new (room) std::vector<long>;

	for (long i = 0; i < 9; i++)
		numbers->push_back(i);
	used(numbers);
}

SITE bool keeps_nothing()
{
	auto wide = std::make_unique<Wide>();
	std::string text(1000, 'x');

	used(wide.get());
	used(text.data());
	try {
		used(new char[(size_t)used((void *)(SIZE_MAX / 4))]);
	} catch (const std::bad_alloc &) {
		return true;
	}
	return false;
}

SITE void work()
{
	for (int round = 0; round < 50; round++) {
		Shelf<double>::by_new();
		Shelf<Wide>::by_new();
		by_array_new();
		by_nothrow_new();
		by_vector();
		if (!keeps_nothing())
			abort();
	}
}

} // namespace shop

int main()
{
	std::thread threads[4];

	say("READY");
	await_line();
	for (auto &thread : threads)
		thread = std::thread(shop::work);
	for (auto &thread : threads)
		thread.join();
	say("DONE");
	await_line();
}
