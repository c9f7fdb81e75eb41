/* Gives each CUDA call the tags of the thread that makes it, from CUPTI's callback.
 *
 * CUPTI's external correlation does the same, but only if it also writes and times a record of every call.
 */
#pragma once

#include <stdint.h>

#include "lists.h"

enum { CALL_KIND = 4, TAG_KIND = 5 }; /* the external correlations of operators' calls, and of launches */
enum { API_ENTER = 0 };

typedef struct { /* the leading fields of CUPTI's description of a call */
  uint32_t callbackSite;
  const void *unused[5];
  uint32_t contextUid;
  uint64_t *correlationData;
  uint32_t correlationId;
} ApiCall;

typedef struct { /* Keep it in step with sink.py. */
  uint64_t tag, correlation;
} Tag;

static _Thread_local List stacks[2]; /* by kind, from CALL_KIND */
static pthread_key_t thread_ends;

static void empty_the_stacks(void *unused) { empty(&stacks[0]), empty(&stacks[1]); }

__attribute__((constructor)) static void watch_threads(void) { pthread_key_create(&thread_ends, empty_the_stacks); }

static void keep_tag(int kind, uint64_t tag, uint32_t correlation) {
  if (kind == CALL_KIND || kind == TAG_KIND)
    gather(kind == TAG_KIND ? LAUNCH_TAGS : CALL_TAGS, &(Tag){tag, correlation}, sizeof(Tag));
}

/* This and `sink_pop` take what CUPTI's own push and pop do, so that a caller can be given either pair. */
int sink_push(int kind, uint64_t tag) {
  List *stack = &stacks[kind - CALL_KIND];
  if (!stack->items) pthread_setspecific(thread_ends, stacks);
  append(stack, &tag, sizeof tag);
  return 0;
}

int sink_pop(int kind, uint64_t *unused) {
  List *stack = &stacks[kind - CALL_KIND];
  if (stack->used) stack->used -= sizeof(uint64_t);
  return 0;
}

void sink_api_called(void *unused, uint32_t domain, uint32_t function, const ApiCall *call) {
  if (call->callbackSite != API_ENTER) return;
  for (int kind = CALL_KIND; kind <= TAG_KIND; kind++) {
    const List *stack = &stacks[kind - CALL_KIND];
    if (stack->used) keep_tag(kind, ((uint64_t *)(stack->items + stack->used))[-1], call->correlationId);
  }
}
