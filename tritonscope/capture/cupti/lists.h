/* The lists in which the sink gathers a profile's records, from any thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char *items;
  size_t used, capacity;
} List;

enum { ACTIVITIES, CALL_TAGS, LAUNCH_TAGS, LISTS }; /* Keep these in step with sink.py. */
static List lists[LISTS];
static atomic_size_t lost;
/* Nothing calls CUPTI while it holds this, since CUPTI may hold a lock of its own when it calls us. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append(List *list, const void *item, size_t size) {
  if (list->used + size > list->capacity) {
    size_t capacity = 2 * list->capacity + 64 * size;
    char *items = realloc(list->items, capacity);
    if (!items) {
      lost++;
      return;
    }
    *list = (List){items, list->used, capacity};
  }
  memcpy(list->items + list->used, item, size);
  list->used += size;
}

static void empty(List *list) {
  free(list->items);
  *list = (List){0};
}

static void gather(int which, const void *item, size_t size) {
  pthread_mutex_lock(&lock);
  append(&lists[which], item, size);
  pthread_mutex_unlock(&lock);
}

/* Copies as much of a list as fits, and gives its whole size. The list stays, in case the reader is interrupted. */
size_t sink_copy(int which, char *to, size_t capacity) {
  pthread_mutex_lock(&lock);
  size_t used = lists[which].used;
  if (used && capacity) memcpy(to, lists[which].items, used < capacity ? used : capacity);
  pthread_mutex_unlock(&lock);
  return used;
}

size_t sink_lost(void) { return lost; }

static void empty_the_lists(void) {
  pthread_mutex_lock(&lock);
  for (List *list = lists; list < lists + LISTS; list++) empty(list);
  lost = 0;
  pthread_mutex_unlock(&lock);
}
