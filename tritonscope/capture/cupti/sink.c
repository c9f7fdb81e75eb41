/* Receives CUPTI's activity buffers, and keeps the few fields that a profile needs.
 *
 * This is C because CUPTI calls it from inside CUDA calls and from its own thread. A Python callback
 * would wait there for the GIL, and would swallow a KeyboardInterrupt.
 */
#include <stddef.h>
#include <sys/mman.h>
#include <time.h>

#include "lists.h"
#include "tagging.h"

enum { MEMCPY = 1, MEMSET = 2, KERNEL = 10, PEER_MEMCPY = 22, EXTERNAL_CORRELATION = 39 };
enum { LARGEST_PAGE = 64 << 10 };
enum { BUFFER_BYTES = (4 << 20) - LARGEST_PAGE }; /* not a power of two, so that we know our own */

/* The leading fields of CUPTI's records, which are the same in CUPTI 12 and 13. */
typedef struct {
  uint32_t kind;
  uint16_t cache, registersPerThread;
  uint32_t partitioning[2];
  uint64_t start, end, completed;
  uint32_t deviceId, contextId, streamId, gridX, gridY, gridZ, blockX, blockY, blockZ;
  uint32_t staticSharedMemory, dynamicSharedMemory, localMemory[2], correlationId;
  int64_t gridId;
  const char *name;
  uint64_t unused[4], graphNodeId;
  uint32_t sharedMemoryLimit, graphId;
} Kernel;

typedef struct { /* a memcpy or a memset */
  uint32_t kind;
  uint8_t copyKind, memoryKinds[3];
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId, correlationId;
  uint64_t unused[2], graphNodeId;
  uint32_t graphId;
} Copy;

typedef struct { /* starts like a Copy */
  uint32_t unused[15], correlationId;
  uint64_t alsoUnused, graphNodeId;
  uint32_t graphId;
} PeerCopy;

typedef struct {
  uint32_t kind, externalKind;
  uint64_t externalId;
  uint32_t correlationId;
} Correlation;

/* What Python reads: keep it in step with sink.py. */
typedef struct {
  uint64_t start, end, bytes;
  const char *name;
  uint32_t correlation, device, stream, graph, grid_x, grid_y, grid_z, threads, registers, shared;
  uint32_t node; /* `node` is the low half of the id: the place in the order of capture */
} Activity;

static atomic_size_t unreadable;
static uint8_t *_Atomic spare;
static clockid_t clock_id = CLOCK_REALTIME;
static uint64_t clock_offset;
static int (*next_record)(uint8_t *, size_t, const uint32_t **);
static int (*count_dropped)(void *, uint32_t, size_t *);

static Activity from_kernel(const Kernel *k) {
  return (Activity){
      .start = k->start, .end = k->end, .name = k->name, .correlation = k->correlationId,
      .device = k->deviceId, .stream = k->streamId, .graph = k->graphId, .node = k->graphNodeId,
      .grid_x = k->gridX, .grid_y = k->gridY, .grid_z = k->gridZ,
      .threads = k->blockX * k->blockY * k->blockZ, .registers = k->registersPerThread,
      .shared = k->staticSharedMemory + k->dynamicSharedMemory};
}

static Activity from_copy(const Copy *c) {
  static const char *const names[] = {
      "Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA", "Memcpy AtoH", "Memcpy AtoA",
      "Memcpy AtoD", "Memcpy DtoA", "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP"};
  const PeerCopy *peer = c->kind == PEER_MEMCPY ? (const PeerCopy *)c : NULL;
  return (Activity){
      .start = c->start, .end = c->end, .bytes = c->bytes, .device = c->deviceId, .stream = c->streamId,
      .name = c->kind == MEMSET ? "Memset" : names[c->copyKind <= 10 ? c->copyKind : 0],
      .correlation = peer ? peer->correlationId : c->correlationId,
      .graph = peer ? peer->graphId : c->graphId, .node = peer ? peer->graphNodeId : c->graphNodeId};
}

/* Gives the bytes that we read of a record, or 0 for a kind that we pass over. */
static size_t bytes_read(uint32_t kind) {
  switch (kind) {
    case KERNEL: return sizeof(Kernel);
    case MEMCPY: case MEMSET: return sizeof(Copy);
    case PEER_MEMCPY: return sizeof(PeerCopy);
    case EXTERNAL_CORRELATION: return sizeof(Correlation);
    default: return 0;
  }
}

static void keep(const uint32_t *record, size_t size) {
  if (size < bytes_read(*record)) {
    unreadable++; /* Another client has chosen the fields, so they are not where we would look. */
  } else if (*record == EXTERNAL_CORRELATION) {
    const Correlation *c = (const Correlation *)record;
    keep_tag(c->externalKind, c->externalId, c->correlationId);
  } else if (bytes_read(*record)) {
    Activity activity = *record == KERNEL ? from_kernel((const Kernel *)record) : from_copy((const Copy *)record);
    gather(ACTIVITIES, &activity, sizeof activity);
  }
}

void sink_bind(void *get_next_record, void *get_num_dropped_records) {
  next_record = get_next_record;
  count_dropped = get_num_dropped_records;
}

/* Gives zeroed bytes. Dropping their pages does that, and costs nothing more until they are written. They must
 * come from the heap, since Proton frees any buffer of ours that it is handed. */
static uint8_t *new_buffer(void) {
  uint8_t *buffer = aligned_alloc(LARGEST_PAGE, BUFFER_BYTES);
  if (buffer && madvise(buffer, BUFFER_BYTES, MADV_DONTNEED)) memset(buffer, 0, BUFFER_BYTES);
  return buffer;
}

static void take_back(uint8_t *buffer) {
  if (!spare) {
    memset(buffer, 0, BUFFER_BYTES);
    buffer = atomic_exchange(&spare, buffer); /* Another thread may have put one there meanwhile. */
  }
  free(buffer);
}

/* CUPTI asks inside a launch, so one buffer is kept ready. */
void sink_buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records) {
  if (!(*buffer = atomic_exchange(&spare, NULL))) *buffer = new_buffer();
  *size = *buffer ? BUFFER_BYTES : 0;
  *max_records = 0;
}

void sink_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
  const uint32_t *record = NULL;
  size_t dropped = 0;
  count_dropped(context, stream, &dropped);
  lost += dropped;
  for (int has_more = valid && next_record(buffer, valid, &record) == 0; has_more;) {
    const uint32_t *current = record;
    has_more = next_record(buffer, valid, &record) == 0;
    keep(current, (has_more ? (const uint8_t *)record : buffer + valid) - (const uint8_t *)current);
  }
  /* A buffer of another size was handed out by another profiler, which frees it. */
  if (size == BUFFER_BYTES) take_back(buffer);
}

static uint64_t read_clock(clockid_t which) {
  struct timespec now;
  clock_gettime(which, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Whichever clock is chosen, its times count from 1970. */
void sink_use_clock(clockid_t which) {
  clock_id = which;
  clock_offset = which == CLOCK_REALTIME ? 0 : read_clock(CLOCK_REALTIME) - read_clock(which);
}

uint64_t sink_nanoseconds(void) { return read_clock(clock_id) + clock_offset; }

size_t sink_unreadable(void) { return unreadable; }

void sink_clear(void) {
  empty_the_lists();
  unreadable = 0;
}
