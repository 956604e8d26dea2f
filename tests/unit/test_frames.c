/* Whose code a frame is, what it is called, and what a stack's frames show. */
#include "unit.h"

#include "symbols/cause.h"
#include "symbols/symbols.h"

#define PACKAGES "/v/lib/python3.11/site-packages"
#define PYTHON(path, name)                                                                         \
	(&(const struct frame){.is_python = true, .file = (path), .function = (name), .line = 7})

static struct stack *stack_of(const struct frame *const *frames)
{
	static const struct frame allocator = {.function = "malloc"};
	struct stack *stack = g_malloc0(sizeof(*stack) + 16 * sizeof(void *));

	stack->frames[stack->depth++] = &allocator;
	for (; *frames; frames++)
		stack->frames[stack->depth++] = *frames;
	cause__assign(stack);
	return stack;
}

#define STACK(...) stack_of((const struct frame *const[]){__VA_ARGS__, NULL})

TEST(a_librarys_file_comes_with_its_package)
{
	static const struct {
		const char *file, *location;
		bool is_library;
	} cases[] = {
		{"/srv/trainer.py", "trainer.py:7", false},
		{"/home/a/bin/train", "train:7", false},
		{PACKAGES "/transformers/trainer.py", "transformers/trainer.py:7", true},
		{"/usr/lib/python3.11/json/decoder.py", "python3.11/json/decoder.py:7", true},
		{"/v/bin/torchrun", "bin/torchrun:7", true},
		{"/a/modules/transformers_modules/phi/model.py", "phi/model.py:7", true},
		{"<frozen runpy>", "<frozen runpy>:7", true},
		{"/tmp/ipykernel_12/345.py", "In[?]:7", false},
		{"/tmp/ipython-input-345.py", "In[?]:7", false},
		{"<ipython-input-3-ab12>", "In[?]:7", false},
		{"/tmp/ipykernel_12/helper.py", "helper.py:7", false},
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *location = frame__location(PYTHON(cases[i].file, "f"));

		assert_string_equal(location, cases[i].location);
		assert_int_equal(frame__is_library(PYTHON(cases[i].file, "f")),
		                 cases[i].is_library);
	}
	assert_true(frame__is_library(&(struct frame){.module = "/opt/conda/lib/libmkl_rt.so.2"}));
	assert_false(frame__is_library(&(struct frame){.module = "/srv/build/libloader.so"}));
}

TEST(rust_names_are_demangled_in_both_forms)
{
	static const char *const cases[][2] = {
		{"_ZN5hoard4main17h0123456789abcdefE", "hoard::main"},
		{"_ZN5hoard4main17h0123456789abcdefE.llvm.77", "hoard::main"},
		{"_ZN44_$LT$hoard..Store$u20$as$u20$hoard..Keep$GT$4keep17h0123456789abcdefE",
	         "<hoard::Store as hoard::Keep>::keep"},
		{"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"},
		{"_ZN2at5emptyEv.cold", "at::empty"},
		{"malloc@GLIBC_2.2.5", "malloc"},
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_string_equal(symbols__readable_name(cases[i][0]), cases[i][1]);
}

TEST(any_symbol_has_a_name_of_bounded_length)
{
	/* From 2,048 interned names on, GLib leaks its old tables, and LeakSanitizer says so. */
	for (int i = 0; i < 1900; i++) {
		g_autofree char *tail = random_text("NvtCsIBTEMXY_0123ab$.h", 40);
		g_autofree char *symbol = g_strconcat(i % 2 ? "_R" : "_ZN", tail, NULL);

		assert_true(strlen(symbols__readable_name(symbol)) < 520);
	}
}

TEST(a_better_site_leaves_the_id_as_it_was)
{
	const struct frame *shell =
				   PYTHON(PACKAGES "/IPython/core/interactiveshell.py", "run_code"),
			   *cell = PYTHON("<ipython-input-3-ab12>", "<module>");
	const struct frame before = {.module = "/srv/hoard", .function = "hoard::main::h01"},
			   now = {.module = "/srv/hoard",
	                          .function = "hoard::main",
	                          .id_name = before.function};
	g_autofree struct stack *with = STACK(cell, shell), *without = STACK(shell),
				*mangled = STACK(&before), *demangled = STACK(&now);

	assert_ptr_equal(with->site, cell);
	assert_int_equal(with->cause, without->cause);
	assert_int_equal(mangled->cause, demangled->cause);
}

TEST(frameworks_leave_clues)
{
	const struct frame *user = PYTHON("/srv/train.py", "f"),
			   *loop = PYTHON(PACKAGES "/transformers/trainer.py", "evaluation_loop"),
			   *step = PYTHON(PACKAGES "/lightning/pytorch/loops/evaluation_loop.py",
	                                  "_evaluation_step"),
			   *predict = PYTHON(PACKAGES "/pytorch_lightning/loops/prediction_loop.py",
	                                     "_predict_step");
	g_autofree struct stack *gathering = STACK(loop, user), *callback = STACK(user, loop, user),
				*validating = STACK(user, step, user),
				*predicting = STACK(user, predict, user);

	assert_true(gathering->clues & CLUE_TRAINER_EVALUATION);
	assert_false(callback->clues & CLUE_TRAINER_EVALUATION);
	assert_true(validating->clues & CLUE_LIGHTNING_STEP);
	assert_false(validating->clues & CLUE_LIGHTNING_PREDICTION);
	assert_true(predicting->clues & CLUE_LIGHTNING_PREDICTION);
}

RUN_TESTS(CASE(a_librarys_file_comes_with_its_package),
          CASE(rust_names_are_demangled_in_both_forms),
          CASE(any_symbol_has_a_name_of_bounded_length),
          CASE(a_better_site_leaves_the_id_as_it_was), CASE(frameworks_leave_clues))
