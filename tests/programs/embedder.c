/* Runs the Python in a library of any name: embedder LIBRARY ARGUMENTS... */
#include <dlfcn.h>

#include "program.h"

int main(int argc, char **argv)
{
	void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
	int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;

	argv[1] = "/usr/bin/python3";
	return run ? run(argc - 1, argv + 1) : 1;
}
