/* Times 8-byte sends between two processes. It is built for DAT 1.2 and for DAT 2.0, so that the
 * two programs differ only by libdat.so.1's translation.
 *
 *   ping_pong_dat1 | ping_pong_dat2 CPU CPU
 *
 * Prints half a round trip on the adapter "dapple", in microseconds: the median of many batches. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef FOR_DAT_1
#include <dat/udat.h>
#define ADDRESSING
#else
#include <dat2/udat.h>
#define ADDRESSING DAT_VA_TYPE_VA,
#endif

#define MUST(call) must(call, #call)

enum { kBatches = 501, kRounds = 200, kDepth = 16, kWaitMicroseconds = 60000000 };

static DAT_IA_HANDLE ia;
static DAT_EVD_HANDLE events;
static DAT_EVD_HANDLE transfers;
static DAT_EP_HANDLE ep;
static DAT_LMR_TRIPLET outgoing;
static DAT_LMR_TRIPLET incoming;

static void must(DAT_RETURN status, const char* call) {
  if (status == DAT_SUCCESS) return;
  fprintf(stderr, "ping_pong: %s gave %#x\n", call, status);
  exit(1);
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
  DAT_EVENT event;
  DAT_COUNT more;
  MUST(dat_evd_wait(evd, kWaitMicroseconds, 1, &event, &more));
  MUST(event.event_number == number ? DAT_SUCCESS : DAT_ABORT);
  return event;
}

static void post_receive(void) {
  MUST(dat_ep_post_recv(ep, 1, &incoming, (DAT_DTO_COOKIE){.as_64 = 1},
                        DAT_COMPLETION_DEFAULT_FLAG));
}

static void post_send(void) {
  MUST(dat_ep_post_send(ep, 1, &outgoing, (DAT_DTO_COOKIE){.as_64 = 0},
                        DAT_COMPLETION_DEFAULT_FLAG));
}

/* Takes the completions of sends on the way. If the peer dies, a flush ends the loop. */
static void poll_for_receive(void) {
  for (DAT_EVENT event;;) {
    if (dat_evd_dequeue(transfers, &event) != DAT_SUCCESS) continue;
    const DAT_DTO_COMPLETION_EVENT_DATA* data = &event.event_data.dto_completion_event_data;
    MUST(data->status == DAT_DTO_SUCCESS ? DAT_SUCCESS : DAT_ABORT);
    if (data->user_cookie.as_64 == 1) return;
  }
}

/* The listener writes its qualifier to `channel`, and the other side reads it. */
static void connect_sides(int listens, int channel) {
  static DAT_UINT64 words[16];
  DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
  DAT_PZ_HANDLE pz;
  DAT_LMR_HANDLE lmr;
  DAT_IA_ATTR adapter;
  DAT_CONN_QUAL qualifier;
  MUST(dat_ia_open("dapple", 8, &async, &ia));
  MUST(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
  MUST(dat_pz_create(ia, &pz));
  MUST(dat_evd_create(ia, 4 * kDepth, NULL, DAT_EVD_DTO_FLAG, &transfers));
  MUST(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG, &events));
  MUST(dat_ep_create(ia, pz, transfers, transfers, events, NULL, &ep));
  MUST(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = words},
                      sizeof words, pz, DAT_MEM_PRIV_ALL_FLAG, ADDRESSING & lmr,
                      &outgoing.lmr_context, NULL, NULL, &outgoing.virtual_address));
  outgoing.segment_length = 8;
  incoming = outgoing;
  incoming.virtual_address += 64;
  for (int i = 0; i < kDepth; ++i) post_receive();

  if (listens) {
    DAT_PSP_HANDLE psp;
    MUST(dat_psp_create_any(ia, &qualifier, events, DAT_PSP_CONSUMER_FLAG, &psp));
    MUST(write(channel, &qualifier, sizeof qualifier) > 0 ? DAT_SUCCESS : DAT_ABORT);
    const DAT_EVENT request = await(events, DAT_CONNECTION_REQUEST_EVENT);
    MUST(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
  } else {
    MUST(read(channel, &qualifier, sizeof qualifier) > 0 ? DAT_SUCCESS : DAT_ABORT);
    MUST(dat_ep_connect(ep, adapter.ia_address_ptr, qualifier, kWaitMicroseconds, 0, NULL,
                        DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
  }
  await(events, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void pin(const char* cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(strtoul(cpu, NULL, 10), &set);
  MUST(sched_setaffinity(0, sizeof set, &set) == 0 ? DAT_SUCCESS : DAT_ABORT);
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  int channel[2];
  if (argc != 3 || pipe(channel) != 0) return fprintf(stderr, "usage: %s CPU CPU\n", argv[0]), 2;
  const pid_t echo = fork();
  if (echo < 0) return perror("fork"), 1;
  close(channel[echo != 0]);
  pin(argv[1 + (echo == 0)]);
  connect_sides(echo == 0, channel[echo == 0]);
  if (echo == 0) {
    for (int round = 0; round < kBatches * kRounds; ++round) {
      poll_for_receive();
      post_send();
      post_receive();
    }
    await(events, DAT_CONNECTION_EVENT_DISCONNECTED);
    return dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG) != DAT_SUCCESS;
  }

  double times[kBatches];
  for (int batch = 0; batch < kBatches; ++batch) {
    const double began = microseconds();
    for (int round = 0; round < kRounds; ++round) {
      post_send();
      if (batch + round > 0) post_receive();
      poll_for_receive();
    }
    times[batch] = (microseconds() - began) / (2 * kRounds);
  }
  MUST(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
  await(events, DAT_CONNECTION_EVENT_DISCONNECTED);
  MUST(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
  waitpid(echo, NULL, 0);
  qsort(times, kBatches, sizeof *times, compare);
  printf("%.4f\n", times[kBatches / 2]);
  return 0;
}
