/* Collects stacks in one process: by probes that stay on while they fit, and otherwise in windows.
 */
#pragma once

#include "probe/probes.h"
#include "probe/window.h"
#include "stack/resolver.h"

struct collector;

/* Attaches every family. With is_exact they stay on, whatever they cost. */
struct collector *collector__new(const struct process *process, struct probes *probes,
                                 struct resolver *resolver, bool is_exact);
void collector__free(struct collector *collector);

/* Attaches what is missing and detaches what is no longer available. */
void collector__apply(struct collector *collector);
/* Detaches for good, which leaves the kernel's totals as they are. */
void collector__stop(struct collector *collector);
bool collector__stays_on(const struct collector *collector, enum family family);

/* Returns whether the stack ends a watch, because no window has shown it to be transient. */
bool collector__on_stack(struct collector *collector, const struct stack_event *event);
/* Returns the time lost since the last call, and detaches the families that no longer fit. */
double collector__settle(struct collector *collector, double earned_s);

/* Names the size classes to record in the next window. Returns whether there is any for a window to
 * find. */
bool collector__want(struct collector *collector, const bool wanted[SIZE_CLASSES]);
/* Follows the window into its new phase. As it closes, what outlived it is added to survivors. */
void collector__follow(struct collector *collector, const struct window *window, GArray *survivors);
