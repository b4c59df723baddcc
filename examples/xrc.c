/* Feeds one receive queue for each size class through a single connection, with XRC, so that a
 * short message never takes a long buffer. The server then serves any number of peers from these
 * queues.
 *
 *   cc xrc.c $(pkg-config --cflags --libs dat2) && ./a.out [ADAPTER] */
#include <dapple/xrc.h>

#include "common.h"

#define CLASSES 3
#define BUFFERS 2
#define LARGEST 65536

static const DAT_SEG_LENGTH class_sizes[CLASSES] = {64, 4096, LARGEST};

typedef struct {
  DAT_SRQ_HANDLE srq;
  DAT_EVD_HANDLE evd;
  char* memory;
  DAT_LMR_TRIPLET buffers[BUFFERS];
} SizeClass;

/* A queue belongs to its domain, so it is filled before any connection exists. The cookie of each
 * receive says which buffer it is. */
static SizeClass create_class(const Side* side, DAPPLE_XRC_DOMAIN_HANDLE domain,
                              DAT_SEG_LENGTH size, DAT_UINT32* number) {
  const DAT_SRQ_ATTR attr = {.max_recv_dtos = BUFFERS, .max_recv_iov = 1};
  SizeClass made = {.memory = calloc(BUFFERS, size)};
  require(made.memory != NULL, "memory for the buffers");
  CHECK(dat_evd_create(side->ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &made.evd));
  CHECK(dapple_xrc_srq_create(domain, made.evd, &attr, &made.srq, number));
  for (size_t i = 0; i < BUFFERS; ++i) {
    made.buffers[i] =
        register_memory(side, made.memory + i * size, size, DAT_MEM_PRIV_LOCAL_WRITE_FLAG).local;
    CHECK(dat_srq_post_recv(made.srq, 1, &made.buffers[i], (DAT_DTO_COOKIE){.as_index = i}));
  }
  return made;
}

static DAT_EP_HANDLE create_xrc_endpoint(const Side* side, DAPPLE_XRC_DOMAIN_HANDLE domain) {
  DAT_EP_HANDLE ep;
  CHECK(dapple_xrc_ep_create(domain, side->transfers, side->connections, NULL, &ep));
  return ep;
}

int main(int argc, char** argv) {
  const Side server = open_side(argc, argv);
  const Side client = open_side(argc, argv);

  /* The client has a domain too. It needs no queue there, since it only sends. */
  DAPPLE_XRC_DOMAIN_HANDLE server_domain;
  DAPPLE_XRC_DOMAIN_HANDLE client_domain;
  CHECK(dapple_xrc_domain_create(server.pz, &server_domain));
  CHECK(dapple_xrc_domain_create(client.pz, &client_domain));
  SizeClass classes[CLASSES];
  DAT_UINT32 numbers[CLASSES];
  for (int i = 0; i < CLASSES; ++i) {
    classes[i] = create_class(&server, server_domain, class_sizes[i], &numbers[i]);
  }

  /* The server's answer tells the client the numbers of the queues. */
  DAT_EP_HANDLE server_ep = create_xrc_endpoint(&server, server_domain);
  DAT_EP_HANDLE client_ep = create_xrc_endpoint(&client, client_domain);
  const DAT_CONNECTION_EVENT_DATA answer =
      connect_endpoints(&server, server_ep, &client, client_ep, numbers, sizeof numbers);
  DAT_UINT32 peer_numbers[CLASSES];
  memcpy(peer_numbers, answer.private_data, sizeof peer_numbers);

  static char message[LARGEST];
  Region source = register_memory(&client, message, sizeof message, DAT_MEM_PRIV_LOCAL_READ_FLAG);
  static const DAT_SEG_LENGTH lengths[] = {10, 50000, 64, 65, 1, 4096, LARGEST, 3000};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; ++i) {
    /* The client picks the smallest class that fits. */
    int chosen = 0;
    while (class_sizes[chosen] < lengths[i]) ++chosen;
    memset(message, 'a' + (int)i, lengths[i]);
    source.local.segment_length = lengths[i];
    CHECK(dapple_xrc_post_send(client_ep, peer_numbers[chosen], 1, &source.local,
                               (DAT_DTO_COOKIE){.as_64 = 0}, NULL, DAT_COMPLETION_DEFAULT_FLAG));
    wait_for_transfer(&client);

    /* The completion comes on that queue's EVD, and names the connection and the buffer. */
    SizeClass* queue = &classes[chosen];
    const DAT_DTO_COMPLETION_EVENT_DATA received =
        wait_for(queue->evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
    const DAT_UVERYLONG buffer = received.user_cookie.as_index;
    require(received.status == DAT_DTO_SUCCESS && received.ep_handle == server_ep &&
                received.transfered_length == lengths[i] &&
                memcmp(queue->memory + buffer * class_sizes[chosen], message, lengths[i]) == 0,
            "the client's message");
    printf("%5u bytes in a buffer of %u\n", received.transfered_length, class_sizes[chosen]);
    CHECK(dat_srq_post_recv(queue->srq, 1, &queue->buffers[buffer], received.user_cookie));
  }

  close_side(&client);
  close_side(&server);
  for (int i = 0; i < CLASSES; ++i) free(classes[i].memory);
  return 0;
}
