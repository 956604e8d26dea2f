/* Joins the objects that grow to the findings that they explain. In doubt, a finding gets none. */
#pragma once

#include "analysis/report.h"

/* Whether a Python object could be what keeps that kind of memory. */
bool holders__can_have(const struct finding *finding);

/* Sets held_by, with the id and the advice that follow from it, on one resource's findings. */
void holders__assign(struct report *report, int gpu);

/*
 * The fastest holder on a resource whose length has kept rising for long enough to be a leak by
 * itself, or NULL. Its rate over that time goes to bytes_per_s.
 */
const struct holder *holders__still_growing(const struct report *report, int gpu,
                                            double *bytes_per_s);
