/* Sends an unreliable datagram (UD).
 *
 *   cc ud.c $(pkg-config --cflags --libs dat2) && ./a.out [ADAPTER] */
#include <dat2/dat_ib_extensions.h>

#include "common.h"

/* A payload starts this far into its receive buffer. */
#define HEADER_SIZE 40

int main(int argc, char** argv) {
  const DAT_DTO_COOKIE cookie = {.as_64 = 0};
  const DAT_EP_ATTR attr = {.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD,
                            .max_message_size = 256,
                            .max_recv_dtos = QUEUE_LENGTH,
                            .max_request_dtos = QUEUE_LENGTH,
                            .max_recv_iov = 1,
                            .max_request_iov = 1};

  /* A datagram that finds no receive is dropped, so the server posts one first. */
  char inbox[HEADER_SIZE + 256] = "";
  const Side server = open_side(argc, argv);
  Region sink = register_memory(&server, inbox, sizeof inbox, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
  DAT_EP_HANDLE server_ep = create_endpoint(&server, &attr);
  CHECK(dat_ib_post_recv_ud(server_ep, 1, &sink.local, cookie, DAT_COMPLETION_DEFAULT_FLAG));

  char message[] = "hello by datagram";
  const Side client = open_side(argc, argv);
  Region source = register_memory(&client, message, sizeof message, DAT_MEM_PRIV_LOCAL_READ_FLAG);
  DAT_EP_HANDLE client_ep = create_endpoint(&client, &attr);

  /* On UD, connecting only trades addresses. One endpoint can do so with any number of peers. */
  request_connection(&server, client_ep);
  DAT_EVENT event = wait_for(server.requests, DAT_IB_UD_CONNECTION_REQUEST_EVENT);
  CHECK(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, server_ep, 0, NULL));
  wait_for(server.connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
  event = wait_for(client.connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
  DAT_IB_EXTENSION_EVENT_DATA peer;
  memcpy(&peer, event.event_extension_data, sizeof peer);

  CHECK(dat_ib_post_send_ud(client_ep, 1, &source.local, &peer.remote_ah, cookie,
                            DAT_COMPLETION_DEFAULT_FLAG));
  wait_for(client.transfers, DAT_IB_DTO_EVENT);

  event = wait_for(server.transfers, DAT_IB_DTO_EVENT);
  const DAT_DTO_COMPLETION_EVENT_DATA received = event.event_data.dto_completion_event_data;
  require(received.status == DAT_DTO_SUCCESS && strcmp(inbox + HEADER_SIZE, message) == 0,
          "the datagram that was sent");
  printf("received %u bytes: %s\n", received.transfered_length - HEADER_SIZE, inbox + HEADER_SIZE);

  CHECK(dat_ib_ud_ah_free(client_ep, &peer.remote_ah));
  close_side(&client);
  close_side(&server);
  return 0;
}
