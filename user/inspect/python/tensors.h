/* Charges tensors with their storages and gradients, and then what their autograd graphs keep. */
#pragma once

#include "inspect/python/torch.h"

struct tensors;

/* Called for a Python object that a graph refers to. */
typedef void (*graph_object_fn)(void *context, struct payer payer, uint64_t address);

struct tensors *tensors__new(struct tree *tree, graph_object_fn found, void *context);
void tensors__free(struct tensors *tensors);
struct torch *tensors__torch(struct tensors *tensors);

/* Charges all of a tensor but its storage. Its graph waits for tensors__step_graphs(). */
void tensors__charge(struct tensors *tensors, struct payer payer, const struct tensor *tensor);
/* Returns the bytes charged, which are 0 if another tensor has paid for that storage. */
uint64_t tensors__charge_storage(struct tensors *tensors, struct payer payer,
                                 const struct tensor *tensor, enum use use);
/* Charges both, for a TensorImpl that was not reached through a Python object. */
void tensors__charge_native(struct tensors *tensors, struct payer payer, uint64_t address,
                            enum use use);
/* Whether it covers so little of its storage that a copy would be much smaller. */
bool tensor__is_small_view(const struct tensor *tensor);

/* Reads one node of a graph. Returns false when there are no more. */
bool tensors__step_graphs(struct tensors *tensors);
