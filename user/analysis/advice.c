#include "analysis/advice.h"

#define ANY_SPACE SPACES

/* The first row that matches counts. */
static const struct advice {
	enum kind kind;
	enum space space;
	enum clue clue;
	double least_share;
	const char *text;
} table[] = {
	{KIND_LIVE, ANY_SPACE, CLUE_PROFILER, 0.5,
         "The PyTorch profiler keeps every event until it is stopped. Give it a schedule, or "
         "profile a few steps only."},
	{KIND_LIVE, ANY_SPACE, CLUE_FIGURE, 0.5,
         "pyplot keeps every figure until it is closed. Call plt.close(figure) after saving or "
         "logging it."},
	{KIND_LIVE, ANY_SPACE, CLUE_SHAPE_CACHE, 0.5,
         "A kernel is cached for each new input shape. This stops when the cache is full; padding "
         "to a few shapes stops it sooner."},
	{KIND_LIVE, ANY_SPACE, CLUE_AUTOGRAD, 0.15,
         "These are autograd graphs. This line builds them; what keeps them is a loss or output "
         "stored without .detach() or .item()."},
	{KIND_LIVE, ANY_SPACE, CLUE_MODEL, 0.5,
         "These are parameters or optimizer state. An earlier model is still referenced, often "
         "through a trainer, a scheduler or a list of results."},
	{KIND_LIVE, SPACE_TENSOR, 0, 0,
         "This line makes the tensors; look for where they are stored. Keep .item() or "
         ".detach().cpu() instead."},
	{KIND_LIVE, SPACE_PROCESS, 0, 0,
         "Threads or processes are started faster than they end. Join them, close their pool, or "
         "reuse one."},
	{KIND_LIVE, SPACE_PYTHON, 0, 0,
         "These are small Python objects, usually held by a list or dict that is only added to. "
         "Bound it, or keep numbers in an array."},
	{KIND_LIVE, ANY_SPACE, 0, 0,
         "Look for what keeps what this line allocates, such as a list or cache that is never "
         "cleared."},
	{KIND_RETAINED, SPACE_HEAP, CLUE_BESIDE_SHARED, 1,
         "This line also has a shared finding, and the small blocks that go with each kept segment "
         "pin the heap. Fix that finding first."},
	{KIND_RETAINED, SPACE_HEAP, 0, 0,
         "Small blocks that stay alive lie between freed ones, so the heap can neither be reused "
         "nor shrink. Keep them in one preallocated buffer, or set MALLOC_MMAP_THRESHOLD_=65536."},
	{KIND_RETAINED, SPACE_TENSOR, 0, 0,
         "PyTorch's cache holds segments that new tensors do not fit in. Set "
         "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad to a few shapes."},
	{KIND_COPIED, ANY_SPACE, CLUE_INTERPRETER, 0.3,
         "Reading a Python object writes its reference count, so each forked worker copies the "
         "dataset's strings, lists and dicts. Hold them in a NumPy or Arrow array."},
	{KIND_COPIED, ANY_SPACE, 0, 0,
         "Forked workers write to pages that they shared with their parent. It stops when each has "
         "its own copy."},
	{KIND_SHARED, ANY_SPACE, CLUE_TORCH_SEGMENT, 0.5,
         "A batch from a DataLoader worker pins its whole shared-memory segment while any part of "
         "it is kept. Keep a .clone() instead."},
	{KIND_SHARED, ANY_SPACE, 0, 0,
         "Segments and files in tmpfs take memory until they are unmapped and deleted, even after "
         "the job ends."},
	{KIND_FILLING, ANY_SPACE, 0, 0,
         "This is no leak: a buffer that was reserved earlier takes memory as it is written. If it "
         "will not fit, make it smaller."},
	{KIND_FILE_CACHE, ANY_SPACE, 0, 0,
         "This is harmless. The pages are clean, and the kernel drops them when memory is needed."},
};

#define NATIVE_CODE_ADVICE                                                                         \
	"Look for what keeps what this line allocates: a container that is never cleared, or a "   \
	"missing free."

static bool is_native_code(const struct finding *finding)
{
	return finding->stack && finding->stack->site && !finding->stack->site->is_python;
}

const char *advice__for(const struct finding *finding, const double clue_shares[CLUES])
{
	for (const struct advice *row = table; row < table + G_N_ELEMENTS(table); row++)
		if (row->kind == finding->kind &&
		    (row->space == ANY_SPACE || row->space == finding->space) &&
		    (!row->clue || clue_shares[__builtin_ctz(row->clue)] >= row->least_share))
			return row->kind == KIND_LIVE && row->space == ANY_SPACE && !row->clue &&
			                       is_native_code(finding)
			               ? NATIVE_CODE_ADVICE
			               : row->text;
	return NULL;
}
