/* A job for `dapple status` to look at. It holds both ends of a connection, on two adapters, obeys
 * one letter at a time from stdin, and answers each with a line. It ends when stdin does. */
#include <dapple/extensions.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

enum { kSize = 100, kMostSeconds = 100 };

typedef struct {
  Side side;
  DAT_EP_HANDLE ep;
  Region region;
  char memory[2 * kSize];
} End;

static const DAT_DTO_COOKIE kCookie = {.as_64 = 0};
static End server;
static End client;

static void open_end(End* end, int argc, char** argv) {
  end->side = open_side(argc, argv);
  end->region = register_memory(&end->side, end->memory, sizeof end->memory, DAT_MEM_PRIV_ALL_FLAG);
  end->ep = create_endpoint(&end->side, NULL);
}

static DAT_LMR_TRIPLET first_bytes(const End* end, DAT_SEG_LENGTH size) {
  DAT_LMR_TRIPLET segment = end->region.local;
  segment.segment_length = size;
  return segment;
}

static void post_receive(DAT_SEG_LENGTH size) {
  DAT_LMR_TRIPLET segment = first_bytes(&server, size);
  CHECK(dat_ep_post_recv(server.ep, 1, &segment, kCookie, DAT_COMPLETION_DEFAULT_FLAG));
}

static void post_send(void) {
  DAT_LMR_TRIPLET segment = first_bytes(&client, kSize);
  CHECK(dat_ep_post_send(client.ep, 1, &segment, kCookie, DAT_COMPLETION_DEFAULT_FLAG));
}

static void take_both_events(void) {
  wait_for_transfer(&server.side);
  wait_for_transfer(&client.side);
}

static void write_then_read(void) {
  DAT_LMR_TRIPLET segment = first_bytes(&client, 30);
  DAT_RMR_TRIPLET remote = server.region.remote;
  CHECK(dat_ep_post_rdma_write(client.ep, 1, &segment, kCookie, &remote,
                               DAT_COMPLETION_DEFAULT_FLAG));
  wait_for_transfer(&client.side);
  segment.segment_length = remote.segment_length = 20;
  CHECK(
      dat_ep_post_rdma_read(client.ep, 1, &segment, kCookie, &remote, DAT_COMPLETION_DEFAULT_FLAG));
  wait_for_transfer(&client.side);
}

static void stream_until_told(void) {
  struct pollfd input = {STDIN_FILENO, POLLIN, 0};
  for (const time_t end = time(NULL) + kMostSeconds; poll(&input, 1, 0) == 0 && time(NULL) < end;) {
    post_receive(kSize);
    post_send();
    take_both_events();
  }
}

/* Nobody listens on a qualifier whose service point has been freed. */
static void connect_to_nobody(void) {
  DAT_CONN_QUAL qualifier;
  DAT_PSP_HANDLE listener;
  CHECK(dat_psp_create_any(server.side.ia, &qualifier, server.side.requests, DAT_PSP_CONSUMER_FLAG,
                           &listener));
  CHECK(dat_psp_free(listener));
  DAT_EP_HANDLE ep = create_endpoint(&client.side, NULL);
  CHECK(dat_ep_connect(ep, server.side.address, qualifier, TIMEOUT_US, 0, NULL, DAT_QOS_BEST_EFFORT,
                       DAT_CONNECT_DEFAULT_FLAG));
  wait_for(client.side.connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  CHECK(dat_ep_free(ep));
}

static void lose_two_datagrams(void) {
  const DAT_EP_ATTR attr = {.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD,
                            .max_message_size = kSize,
                            .max_request_dtos = QUEUE_LENGTH};
  DAT_EP_HANDLE deaf = create_endpoint(&server.side, &attr);
  DAT_EP_HANDLE sender = create_endpoint(&client.side, &attr);
  DAPPLE_UD_ADDRESS address;
  DAT_IB_ADDR_HANDLE ah;
  CHECK(dapple_ud_export_address(deaf, &address));
  CHECK(dapple_ud_import_address(sender, &address, &ah));
  DAT_LMR_TRIPLET segment = first_bytes(&client, kSize);
  for (int i = 0; i < 2; ++i) {
    CHECK(dat_ib_post_send_ud(sender, 1, &segment, &ah, kCookie, DAT_COMPLETION_DEFAULT_FLAG));
    wait_for(client.side.transfers, DAT_IB_DTO_EVENT);
  }
}

static void obey(char letter) {
  DAPPLE_LINK link;
  switch (letter) {
    case 'c': connect_endpoints(&server.side, server.ep, &client.side, client.ep, NULL, 0); break;
    case 'r': post_receive(kSize); break;
    case 'h': post_receive(kSize / 2); break;
    case 's': post_send(); break;
    case 't': take_both_events(); break;
    case 'w': write_then_read(); break;
    case 'b': wait_for(server.side.connections, DAT_CONNECTION_EVENT_BROKEN); break;
    case 'n': connect_to_nobody(); break;
    case 'u': lose_two_datagrams(); break;
    case 'f': CHECK(dat_ep_free(server.ep)); break;
    case 'x': close_side(&server.side); break;
    case 'l':
      CHECK(dapple_ep_query_link(client.ep, &link));
      printf("%d %s", link.kind, link.why);
      break;
    default: break;
  }
  puts("");
  fflush(stdout);
  if (letter == 'S') stream_until_told();
}

int main(int argc, char** argv) {
  open_end(&server, argc, argv);
  open_end(&client, argc, argv);
  for (char letter; read(STDIN_FILENO, &letter, 1) == 1;) obey(letter);
  return 0;
}
