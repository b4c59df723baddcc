/* One end of a connection, in C, built against the release's headers and its examples' common.h.
 *
 *   c_peer rc|ud              the server, which prints its qualifier
 *   c_peer rc|ud QUALIFIER    the client */
#include <dapple/extensions.h>

#include "common.h"

enum { LARGE = 300000, DATAGRAM = 200, IMMEDIATE = 0x12345678 };
static const DAT_DTO_COOKIE no_cookie;

static struct {
  unsigned char out[LARGE];
  unsigned char in[LARGE];
  unsigned char window[LARGE]; /* the client writes it and reads it back */
} memory;

typedef struct {
  Side side;
  DAT_EP_HANDLE ep;
  Region region;
  int is_server;
} End;

static DAT_LMR_TRIPLET part(const End* end, const void* start, DAT_SEG_LENGTH size) {
  return (DAT_LMR_TRIPLET){(uintptr_t)start, size, end->region.local.lmr_context};
}

static void post_receive(const End* end) {
  DAT_LMR_TRIPLET inbox = part(end, memory.in, LARGE);
  memset(memory.in, 0, LARGE);
  CHECK(dat_ep_post_recv(end->ep, 1, &inbox, no_cookie, DAT_COMPLETION_DEFAULT_FLAG));
}

/* Both ends hold the same pattern in `out`. */
static void require_pattern(const unsigned char* data, size_t size) {
  require(memcmp(data, memory.out, size) == 0, "the peer's bytes");
}

static DAT_EVENT next_completion(const End* end, unsigned number, DAT_SEG_LENGTH size) {
  const DAT_EVENT event = wait_for(end->side.transfers, number);
  require(event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS, "success");
  require(event.event_data.dto_completion_event_data.transfered_length == size, "another length");
  return event;
}

static DAT_IB_EXTENSION_EVENT_DATA extension_of(DAT_EVENT event) {
  DAT_IB_EXTENSION_EVENT_DATA data;
  memcpy(&data, event.event_extension_data, sizeof data);
  return data;
}

/* Each end gives the other `data`. */
static DAT_EVENT connect_end(const End* end, const char* qualifier, unsigned request_event,
                             unsigned established_event, void* data, DAT_COUNT size) {
  if (end->is_server) {
    DAT_CONN_QUAL ours;
    DAT_PSP_HANDLE psp;
    CHECK(dat_psp_create_any(end->side.ia, &ours, end->side.requests, DAT_PSP_CONSUMER_FLAG, &psp));
    printf("%llu\n", (unsigned long long)ours);
    require(fflush(stdout) == 0, "a reader of the qualifier");
    const DAT_EVENT request = wait_for(end->side.requests, request_event);
    CHECK(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle, end->ep, size, data));
  } else {
    CHECK(dat_ep_connect(end->ep, end->side.address, strtoull(qualifier, NULL, 10), TIMEOUT_US,
                         size, data, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
  }
  return wait_for(end->side.connections, established_event);
}

static void play_rc(End* end, const char* qualifier) {
  static const DAT_SEG_LENGTH sizes[] = {0, 8, 1000, 20000, LARGE};
  DAT_RMR_TRIPLET window = {(uintptr_t)memory.window, LARGE, end->region.remote.rmr_context};
  end->ep = create_endpoint(&end->side, NULL);
  post_receive(end);
  const DAT_EVENT established =
      connect_end(end, qualifier, DAT_CONNECTION_REQUEST_EVENT, DAT_CONNECTION_EVENT_ESTABLISHED,
                  &window, sizeof window);

  if (!end->is_server) {
    memcpy(&window, established.event_data.connect_event_data.private_data, sizeof window);
    DAT_LMR_TRIPLET source = part(end, memory.out, LARGE);
    DAT_LMR_TRIPLET copy = part(end, memory.window, LARGE);
    CHECK(dat_ep_post_rdma_write(end->ep, 1, &source, no_cookie, &window,
                                 DAT_COMPLETION_SUPPRESS_FLAG));
    CHECK(
        dat_ep_post_rdma_read(end->ep, 1, &copy, no_cookie, &window, DAT_COMPLETION_DEFAULT_FLAG));
    next_completion(end, DAT_DTO_COMPLETION_EVENT, LARGE);
  }
  /* The client sends with immediate data, and the server answers without. */
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    DAT_LMR_TRIPLET message = part(end, memory.out, sizes[i]);
    if (end->is_server) {
      const DAT_EVENT event = next_completion(end, DAT_IB_DTO_EVENT, sizes[i]);
      require(extension_of(event).val.immed.data == IMMEDIATE, "the immediate data");
    } else {
      CHECK(dapple_post_send_immed(end->ep, 1, &message, NULL, no_cookie, IMMEDIATE,
                                   DAT_COMPLETION_SUPPRESS_FLAG));
      next_completion(end, DAT_DTO_COMPLETION_EVENT, sizes[i]);
    }
    require_pattern(memory.in, sizes[i]);
    post_receive(end);
    if (end->is_server) {
      CHECK(dat_ep_post_send(end->ep, 1, &message, no_cookie, DAT_COMPLETION_SUPPRESS_FLAG));
    }
  }
  require_pattern(memory.window, LARGE);
  if (!end->is_server) CHECK(dat_ep_disconnect(end->ep, DAT_CLOSE_GRACEFUL_FLAG));
  wait_for(end->side.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}

static void send_datagram(const End* end, DAT_IB_ADDR_HANDLE* peer) {
  DAT_LMR_TRIPLET message = part(end, memory.out, DATAGRAM);
  CHECK(dat_ib_post_send_ud(end->ep, 1, &message, peer, no_cookie, DAT_COMPLETION_SUPPRESS_FLAG));
}

static void expect_datagram(const End* end) {
  next_completion(end, DAT_IB_DTO_EVENT, DAPPLE_UD_HEADER_SIZE + DATAGRAM);
  require_pattern(memory.in + DAPPLE_UD_HEADER_SIZE, DATAGRAM);
}

/* The client uses the handshake's address handle, and the server the client's exported address. */
static void play_ud(End* end, const char* qualifier) {
  const DAT_EP_ATTR attr = {.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD,
                            .max_message_size = DATAGRAM,
                            .max_recv_dtos = QUEUE_LENGTH,
                            .max_request_dtos = QUEUE_LENGTH,
                            .max_recv_iov = 1,
                            .max_request_iov = 1};
  DAPPLE_UD_ADDRESS address;
  end->ep = create_endpoint(&end->side, &attr);
  post_receive(end);
  CHECK(dapple_ud_export_address(end->ep, &address));
  const DAT_EVENT established =
      connect_end(end, qualifier, DAT_IB_UD_CONNECTION_REQUEST_EVENT,
                  DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, &address, sizeof address);
  DAT_IB_ADDR_HANDLE peer = extension_of(established).remote_ah;
  if (end->is_server) {
    memcpy(&address, established.event_data.connect_event_data.private_data, sizeof address);
    CHECK(dapple_ud_import_address(end->ep, &address, &peer));
    expect_datagram(end);
    send_datagram(end, &peer);
  } else {
    send_datagram(end, &peer);
    expect_datagram(end);
  }
  CHECK(dat_ep_free(end->ep)); /* which lets posted sends leave */
}

int main(int argc, char** argv) {
  require(argc >= 2, "rc or ud");
  for (size_t i = 0; i < LARGE; ++i) memory.out[i] = (unsigned char)(1 + i % 251);
  End end = {.side = open_side(1, argv), .is_server = argc == 2};
  end.region = register_memory(&end.side, &memory, sizeof memory, DAT_MEM_PRIV_ALL_FLAG);
  (strcmp(argv[1], "rc") == 0 ? play_rc : play_ud)(&end, argv[2]);
  close_side(&end.side);
  return 0;
}
