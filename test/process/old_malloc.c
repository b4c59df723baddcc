/* The least that a replacement allocator has ever offered: malloc, calloc, realloc and free,
 * aligned to 8 bytes and never to 16. It aborts on a block from any other allocator, and on a call
 * of its operator new, which stands for a program's own that is not fit for our threads. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char heap[1 << 29] __attribute__((aligned(16)));
static size_t used;

static void die(const char* cause) {
  if (write(STDERR_FILENO, cause, strlen(cause)) < 0) _exit(1);
  abort();
}

static size_t* size_field(void* block) {
  if ((uintptr_t)block - (uintptr_t)heap >= sizeof heap) die("a block of another allocator\n");
  return (size_t*)block - 1;
}

void* malloc(size_t size) {
  if (size > sizeof heap) return NULL;
  const size_t room = (sizeof(size_t) + size + 15) & ~(size_t)15;
  const size_t start = __atomic_fetch_add(&used, room, __ATOMIC_RELAXED);
  if (start + room > sizeof heap) return NULL;
  void* block = heap + start + sizeof(size_t);
  *size_field(block) = size;
  return block;
}

/* Memory is never used twice, so it is still zero. */
void* calloc(size_t count, size_t size) { return malloc(count * size); }

void free(void* block) {
  if (block != NULL) size_field(block);
}

void* realloc(void* block, size_t size) {
  void* moved = malloc(size);
  if (block == NULL || moved == NULL) return moved;
  return memcpy(moved, block, size < *size_field(block) ? size : *size_field(block));
}

void operator_new(void) __asm__("_Znwm");
void operator_new(void) { die("the program's operator new\n"); }
