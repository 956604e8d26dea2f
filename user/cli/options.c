#include "cli/options.h"

#include <getopt.h>
#include <string.h>

#include "base/units.h"

#define SEE_HELP "`memtrace --help` lists the options."

const char options_help[] =
	"Usage: memtrace -p PID [OPTIONS] [INTERVAL [COUNT]]\n"
	"\n"
	"Attaches to a running job and its descendants, and reports whether its memory grows, how\n"
	"fast, at which line, and when it will reach the limit. Reports come every INTERVAL (5s),\n"
	"COUNT times or until Ctrl-C or the job's exit.\n"
	"\n"
	"  -p, --pid PID         the job's main process\n"
	"  --duration TIME       end after this long, such as 30s or 5m\n"
	"  --json                one JSON report per line\n"
	"  --report-file FILE    append the reports to FILE instead of printing them\n"
	"  --top N               findings in a text report (5)\n"
	"  --overhead PCT        the share of a growing job's time that may be taken (1%)\n"
	"  --exact               keep every probe on, whatever it costs\n"
	"  --max-blocks N        blocks that can be followed at once (131072; 2097152 with "
	"--exact)\n"
	"  --links KIND          use no newer probes than these: session, multi or perf\n"
	"  -h, --help            show this text\n"
	"\n"
	"Exit status: 0 done, 1 failed, 2 usage.\n";

enum {
	DURATION = 256,
	JSON,
	REPORT_FILE,
	TOP,
	OVERHEAD,
	EXACT,
	MAX_BLOCKS,
	LINKS
};

static const struct option long_options[] = {
	{"pid", required_argument, NULL, 'p'},
	{"help", no_argument, NULL, 'h'},
	{"duration", required_argument, NULL, DURATION},
	{"json", no_argument, NULL, JSON},
	{"report-file", required_argument, NULL, REPORT_FILE},
	{"top", required_argument, NULL, TOP},
	{"overhead", required_argument, NULL, OVERHEAD},
	{"exact", no_argument, NULL, EXACT},
	{"max-blocks", required_argument, NULL, MAX_BLOCKS},
	{"links", required_argument, NULL, LINKS},
	{0},
};

static int parse_count(const char *name, const char *text, int most, int *count,
                       struct error *error)
{
	g_autofree char *bare = g_strstrip(g_strdup(text));
	guint64 number;

	if (!g_ascii_string_to_unsigned(bare, 10, 1, most, &number, NULL))
		return error__set(error, EINVAL, "Give one whole number, in digits only.",
		                  "%s must be from 1 to %d, not '%s'", name, most, text);
	*count = (int)number;
	return 0;
}

static int parse_time(const char *name, const char *text, double *seconds, struct error *error)
{
	if (!units__parse_duration(text, seconds) || *seconds < 0.1)
		return error__set(error, EINVAL, "Write it like 30, 90s, 5m or 1.5h.",
		                  "%s must be a time of at least 0.1 s, not '%s'", name, text);
	return 0;
}

static int parse_links(const char *text, enum link_kind *kind, struct error *error)
{
	for (*kind = 0; *kind < LINK_KINDS; ++*kind)
		if (!strcmp(text, link_kind_names[*kind]))
			return 0;
	return error__set(error, EINVAL, "Choose session, multi or perf.",
	                  "--links does not know '%s'", text);
}

static int take_option(int option, const char *word, struct options *options, struct error *error)
{
	switch (option) {
	case 'p':
		if (options->pid)
			return error__set(
				error, EINVAL,
				"Give the job's main process; its descendants are traced too.",
				"-p is given twice");
		return parse_count("the pid", optarg, 1 << 22, &options->pid, error);
	case 'h':
		options->wants_help = true;
		return 0;
	case DURATION:
		return parse_time("--duration", optarg, &options->duration_s, error);
	case JSON:
		options->is_json = true;
		return 0;
	case REPORT_FILE:
		options->report_file = optarg;
		return 0;
	case TOP:
		return parse_count("--top", optarg, INT32_MAX, &options->top, error);
	case OVERHEAD:
		if (units__parse_percent(optarg, &options->budget) && options->budget > 0 &&
		    options->budget <= 1)
			return 0;
		return error__set(error, EINVAL, "Write it like 0.5 or 2%.",
		                  "--overhead must be above 0 and at most 100 percent, not '%s'",
		                  optarg);
	case EXACT:
		options->is_exact = true;
		return 0;
	case MAX_BLOCKS:
		return parse_count("--max-blocks", optarg, 1 << 27, &options->max_blocks, error);
	case LINKS:
		return parse_links(optarg, &options->newest_link, error);
	case ':':
		return error__set(error, EINVAL, SEE_HELP, "%s needs a value", word);
	default:
		if (optopt > 0 && optopt < DURATION)
			return error__set(error, EINVAL, SEE_HELP, "there is no option -%c",
			                  optopt);
		return error__set(error, EINVAL, SEE_HELP, "there is no option %s", word);
	}
}

int options__parse(int argc, char **argv, struct options *options, struct error *error)
{
	int option, err = 0;

	*options = (struct options){
		.interval_s = 5, .top = 5, .budget = 0.01, .newest_link = LINK_KINDS - 1};
	optind = 0;
	while (!err && (option = getopt_long(argc, argv, ":p:h", long_options, NULL)) != -1)
		err = take_option(option, argv[optind - 1], options, error);
	if (err || options->wants_help)
		return err;
	if (!options->pid)
		return error__set(error, EINVAL,
		                  "Name the job, as in `sudo memtrace -p 4120`. " SEE_HELP,
		                  "no process is given");
	if (optind < argc)
		err = parse_time("INTERVAL", argv[optind++], &options->interval_s, error);
	if (!err && optind < argc)
		err = parse_count("COUNT", argv[optind++], INT32_MAX, &options->count, error);
	if (!err && optind < argc)
		err = error__set(error, EINVAL, SEE_HELP, "'%s' is one argument too many",
		                 argv[optind]);
	if (!options->max_blocks)
		options->max_blocks = options->is_exact ? 1 << 21 : 1 << 17;
	return err;
}
