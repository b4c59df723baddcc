/* Posts and dequeues 8-byte messages on any provider, for callgrind to count.
 *
 *   post_cost ADAPTER ROUNDS BURST
 *
 * Each count_* function makes only the calls that are counted under its name. Completions are
 * dequeued once they are there, singly and then in bursts, so no empty poll is among them.
 * Build it without optimisation, so that those functions stay apart. */
#define _DEFAULT_SOURCE
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <dat2/udat.h>

#define MUST(call) must(call, #call)

enum { kDepth = 64, kQualifier = 7174, kWaitMicroseconds = 60000000 };

struct side {
  DAT_EVD_HANDLE transfers;
  DAT_EVD_HANDLE connection;
  DAT_EP_HANDLE ep;
  DAT_LMR_TRIPLET segment;
};

static struct side sender;
static struct side receiver;
static volatile DAT_UINT64 words[2];
static int empty_polls;

static void must(DAT_RETURN status, const char* call) {
  if (status == DAT_SUCCESS) return;
  fprintf(stderr, "post_cost: %s gave %#x\n", call, status);
  exit(1);
}

static DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
  DAT_EVENT event;
  DAT_COUNT more;
  MUST(dat_evd_wait(evd, kWaitMicroseconds, 1, &event, &more));
  MUST(event.event_number == number ? DAT_SUCCESS : DAT_ABORT);
  return event;
}

static void make_side(struct side* side, DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, volatile void* word) {
  DAT_EP_ATTR attributes = {.service_type = DAT_SERVICE_TYPE_RC,
                            .max_message_size = 8,
                            .max_recv_dtos = kDepth,
                            .max_request_dtos = kDepth,
                            .max_recv_iov = 1,
                            .max_request_iov = 1};
  DAT_REGION_DESCRIPTION region = {.for_va = (void*)word};
  DAT_LMR_HANDLE lmr;
  DAT_RMR_CONTEXT key;
  DAT_VLEN length;
  DAT_VADDR address;
  MUST(dat_evd_create(ia, 2 * kDepth, NULL, DAT_EVD_DTO_FLAG, &side->transfers));
  MUST(dat_evd_create(ia, 8, NULL, DAT_EVD_CONNECTION_FLAG, &side->connection));
  MUST(dat_ep_create(ia, pz, side->transfers, side->transfers, side->connection, &attributes,
                     &side->ep));
  MUST(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, 8, pz, DAT_MEM_PRIV_ALL_FLAG,
                      DAT_VA_TYPE_VA, &lmr, &side->segment.lmr_context, &key, &length, &address));
  side->segment.virtual_address = (DAT_VADDR)(size_t)word;
  side->segment.segment_length = 8;
}

static void connect_sides(DAT_IA_HANDLE ia) {
  DAT_IA_ATTR adapter;
  DAT_EVD_HANDLE requests;
  DAT_PSP_HANDLE psp;
  MUST(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
  MUST(dat_evd_create(ia, 8, NULL, DAT_EVD_CR_FLAG, &requests));
  MUST(dat_psp_create(ia, kQualifier, requests, DAT_PSP_CONSUMER_FLAG, &psp));
  MUST(dat_ep_connect(sender.ep, adapter.ia_address_ptr, kQualifier, kWaitMicroseconds, 0, NULL,
                      DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
  const DAT_EVENT request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
  MUST(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, receiver.ep, 0, NULL));
  await(sender.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
  await(receiver.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void count_post_recv(void) {
  const DAT_DTO_COOKIE cookie = {.as_64 = 1};
  MUST(dat_ep_post_recv(receiver.ep, 1, &receiver.segment, cookie, DAT_COMPLETION_DEFAULT_FLAG));
}

static void count_post_send(void) {
  const DAT_DTO_COOKIE cookie = {.as_64 = 2};
  MUST(dat_ep_post_send(sender.ep, 1, &sender.segment, cookie, DAT_COMPLETION_DEFAULT_FLAG));
}

static void take(int count) {
  for (int i = 0; i < 2 * count; ++i) {
    DAT_EVENT event;
    while (dat_evd_dequeue(i < count ? receiver.transfers : sender.transfers, &event)) {
      MUST(++empty_polls < 1000 ? DAT_SUCCESS : DAT_TIMEOUT_EXPIRED);
      usleep(100000);
    }
    MUST(event.event_data.dto_completion_event_data.status);
  }
}

static void count_lone_completion(void) { take(1); }
static void count_burst_completion(int count) { take(count); }

static void exchange(int count) {
  for (int i = 0; i < count; ++i) {
    count_post_recv();
    ++words[0];
    count_post_send();
    for (int naps = 0; words[1] != words[0]; ++naps) {
      MUST(naps < kWaitMicroseconds / 1000 ? DAT_SUCCESS : DAT_TIMEOUT_EXPIRED);
      usleep(1000);
    }
  }
  usleep(10000); /* for the last acknowledgement */
}

int main(int argc, char** argv) {
  if (argc != 4 || atoi(argv[3]) > kDepth) {
    fprintf(stderr, "usage: post_cost ADAPTER ROUNDS BURST (at most %d)\n", kDepth);
    return 2;
  }
  const int burst = atoi(argv[3]);
  DAT_EVD_HANDLE async = NULL;
  DAT_IA_HANDLE ia;
  DAT_PZ_HANDLE pz;
  MUST(dat_ia_open(argv[1], 8, &async, &ia));
  MUST(dat_pz_create(ia, &pz));
  make_side(&sender, ia, pz, &words[0]);
  make_side(&receiver, ia, pz, &words[1]);
  connect_sides(ia);

  for (int round = atoi(argv[2]); round > 0; --round) {
    exchange(1);
    count_lone_completion();
    exchange(burst);
    count_burst_completion(burst);
  }
  if (empty_polls > 0) fprintf(stderr, "post_cost: %d empty polls were counted too\n", empty_polls);
  return 0;
}
