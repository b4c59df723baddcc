/* A correct two-rank job, which checks every byte that it moves: job [WORD]
 *
 *   closed-stdio  closes descriptors 0 to 2, and checks all along that they stay free
 *   race          is incorrect after all, with a data race of its own
 *   uninitialised is incorrect after all, and branches on memory that nobody wrote
 *
 * It opens the device that DAPL_DEVICE names. */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) require(condition, #condition)
#define CALL(call) require((call) == DAT_SUCCESS, #call)

enum { kLargest = 1 << 20, kMessages = 6, kPatienceUs = 120 * 1000 * 1000, kStack = 1 << 20 };
static const size_t kSizes[kMessages] = {8, 100, 3000, 20000, kLargest, 8};

#ifdef THREAD_LOCAL_BYTES
__thread char program_thread_storage[THREAD_LOCAL_BYTES];
#else
enum { THREAD_LOCAL_BYTES = 0 };
#endif

typedef struct {
  unsigned char* bytes;
  DAT_LMR_CONTEXT local_key;
  DAT_RMR_CONTEXT remote_key;
} Buffer;

static int complaints; /* a copy of stderr */
static int other_rank; /* a socket */
static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE connections, requests, receives;
static Buffer out, in, window;
static int finished;
static volatile int racy;

static void require(int holds, const char* what) {
  if (holds) return;
  dprintf(complaints, "job: failed: %s\n", what);
  _exit(1);
}

static void exchange(void* data, size_t size) {
  REQUIRE(send(other_rank, data, size, MSG_NOSIGNAL) == (ssize_t)size);
  REQUIRE(recv(other_rank, data, size, MSG_WAITALL) == (ssize_t)size);
}

static void barrier(void) {
  char token = 0;
  exchange(&token, 1);
}

static pthread_t start_thread(void* (*body)(void*)) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, (size_t)kStack + THREAD_LOCAL_BYTES);
  REQUIRE(pthread_create(&thread, &attributes, body, NULL) == 0);
  pthread_attr_destroy(&attributes);
  return thread;
}

/* The provider may hold a number with an O_PATH descriptor, which acts as a closed one does. */
static void check_stdio_is_free(int may_be_held) {
  for (int number = 0; number <= 2; ++number) {
    const int flags = fcntl(number, F_GETFL);
    REQUIRE(flags < 0 || (may_be_held && (flags & O_PATH) != 0));
  }
}

static void* watch_stdio(void* unused) {
  while (!__atomic_load_n(&finished, __ATOMIC_ACQUIRE)) check_stdio_is_free(1);
  return unused;
}

/* Fresh from malloc, so that only the peer's bytes initialise it. */
static Buffer make_buffer(void) {
  Buffer buffer = {malloc((size_t)kMessages * kLargest), 0, 0};
  const DAT_REGION_DESCRIPTION region = {.for_va = buffer.bytes};
  DAT_LMR_HANDLE lmr;
  CALL(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, (DAT_VLEN)kMessages * kLargest, pz,
                      DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &buffer.local_key,
                      &buffer.remote_key, NULL, NULL));
  return buffer;
}

static unsigned char* slot(Buffer buffer, int message) {
  return buffer.bytes + (size_t)message * kLargest;
}

static DAT_LMR_TRIPLET local(Buffer buffer, int message) {
  return (DAT_LMR_TRIPLET){(uintptr_t)slot(buffer, message), kSizes[message], buffer.local_key};
}

static unsigned char pattern(int message, size_t at) { return at * 7 + (at >> 9) + message + 1; }

static void check(Buffer buffer, int message) {
  const unsigned char* bytes = slot(buffer, message);
  for (size_t at = 0; at < kSizes[message]; ++at) REQUIRE(bytes[at] == pattern(message, at));
}

static DAT_EVENT next_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected) {
  DAT_EVENT event;
  DAT_COUNT more;
  if (dat_evd_dequeue(evd, &event) != DAT_SUCCESS) {
    CALL(dat_evd_wait(evd, kPatienceUs, 1, &event, &more));
  }
  REQUIRE(event.event_number == expected);
  return event;
}

static void complete(DAT_EVD_HANDLE evd) {
  const DAT_EVENT event = next_event(evd, DAT_DTO_COMPLETION_EVENT);
  REQUIRE(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
}

static void connect_ranks(int listens) {
  struct {
    struct sockaddr_in address;
    DAT_CONN_QUAL qualifier;
  } contact;
  DAT_IA_ATTR attributes;
  DAT_PSP_HANDLE psp;
  DAT_EVD_HANDLE arrivals;
  memset(&contact, 0, sizeof contact);
  CALL(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
  memcpy(&contact.address, attributes.ia_address_ptr, sizeof contact.address);
  CALL(dat_evd_create(ia, 8, NULL, DAT_EVD_CR_FLAG, &arrivals));
  if (listens) {
    CALL(dat_psp_create_any(ia, &contact.qualifier, arrivals, DAT_PSP_CONSUMER_FLAG, &psp));
  }
  exchange(&contact, sizeof contact);
  if (listens) {
    const DAT_EVENT request = next_event(arrivals, DAT_CONNECTION_REQUEST_EVENT);
    CALL(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
  } else {
    CALL(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&contact.address, contact.qualifier, kPatienceUs, 0,
                        NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
  }
  next_event(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

/* Nothing but DAT orders this thread's work against the main thread's. */
static void* take_messages(void* unused) {
  for (int message = 0; message < kMessages; ++message) {
    DAT_EVD_HANDLE spare;
    CALL(dat_evd_create(ia, 64, NULL, DAT_EVD_DTO_FLAG, &spare));
    complete(receives);
    check(in, message);
    check(window, message); /* written just before the message was sent */
    CALL(dat_evd_free(spare));
  }
  return unused;
}

static void move_data(void) {
  const DAT_DTO_COOKIE cookie = {0};
  Buffer far = window;
  exchange(&far, sizeof far);
  const pthread_t receiver = start_thread(take_messages);
  for (int message = 0; message < kMessages; ++message) {
    DAT_LMR_TRIPLET source = local(out, message);
    DAT_LMR_TRIPLET sink = local(in, message);
    DAT_RMR_TRIPLET remote = {(uintptr_t)slot(far, message), kSizes[message], far.remote_key};
    memset(slot(in, message), 0, 4); /* the other thread will read what replaces this */
    CALL(dat_ep_post_recv(ep, 1, &sink, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    barrier();
    for (size_t at = 0; at < kSizes[message]; ++at) slot(out, message)[at] = pattern(message, at);
    CALL(dat_ep_post_rdma_write(ep, 1, &source, cookie, &remote, DAT_COMPLETION_DEFAULT_FLAG));
    CALL(dat_ep_post_send(ep, 1, &source, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    complete(requests);
    complete(requests);
    memset(slot(out, message), 0, kSizes[message]);
    CALL(dat_ep_post_rdma_read(ep, 1, &source, cookie, &remote, DAT_COMPLETION_DEFAULT_FLAG));
    complete(requests);
    check(out, message);
  }
  pthread_join(receiver, NULL);
  barrier();
}

static void run_rank(int listens) {
  DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
  DAT_EVD_HANDLE never_made;
  CALL(dat_ia_open("dapple", 8, &async, &ia));
  /* Inside, this one throws and catches an exception. */
  REQUIRE(DAT_GET_TYPE(dat_evd_create(ia, -1, NULL, DAT_EVD_DTO_FLAG, &never_made)) ==
          DAT_INVALID_PARAMETER);
  CALL(dat_pz_create(ia, &pz));
  CALL(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
  CALL(dat_evd_create(ia, 64, NULL, DAT_EVD_DTO_FLAG, &requests));
  CALL(dat_evd_create(ia, 64, NULL, DAT_EVD_DTO_FLAG, &receives));
  CALL(dat_ep_create(ia, pz, receives, requests, connections, NULL, &ep));
  out = make_buffer();
  in = make_buffer();
  window = make_buffer();
  connect_ranks(listens);
  move_data();
  if (listens) CALL(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
  next_event(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
  CALL(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
  free(out.bytes);
  free(in.bytes);
  free(window.bytes);
}

/* The flag is relaxed, so it puts this store first without ordering the two. */
static void* store_first(void* unused) {
  racy = 1;
  __atomic_store_n(&finished, 1, __ATOMIC_RELAXED);
  return unused;
}

static void misbehave(const char* word) {
  if (strcmp(word, "race") == 0) {
    const pthread_t thread = start_thread(store_first);
    while (!__atomic_load_n(&finished, __ATOMIC_RELAXED)) sched_yield();
    racy = 2;
    pthread_join(thread, NULL);
  } else if (strcmp(word, "uninitialised") == 0) {
    volatile char* volatile fresh = malloc(1);
    if (*fresh == 1) sched_yield(); /* NOLINT(clang-analyzer-core.*): that is the mistake */
    free((char*)fresh);
  }
}

int main(int argc, char** argv) {
  const char* word = argc > 1 ? argv[1] : "";
  int ends[2];
  int status = 0;
  complaints = dup(STDERR_FILENO);
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  other_rank = ends[child == 0];
  close(ends[child != 0]);

  if (strcmp(word, "closed-stdio") == 0) {
    for (int number = 0; number <= 2; ++number) close(number);
    const pthread_t watcher = start_thread(watch_stdio);
    run_rank(child != 0);
    __atomic_store_n(&finished, 1, __ATOMIC_RELEASE);
    pthread_join(watcher, NULL);
    check_stdio_is_free(0);
  } else {
    run_rank(child != 0);
    misbehave(word);
  }
  if (child != 0) REQUIRE(waitpid(child, &status, 0) == child);
  return status == 0 ? 0 : 1;
}
