/* A client of today that asks the release for XRC, and must be refused.
 *
 *   xrc_peer QUALIFIER */
#include <dapple/xrc.h>

#include "common.h"

int main(int argc, char** argv) {
  require(argc == 2, "a qualifier");
  const Side side = open_side(1, argv);
  DAPPLE_XRC_DOMAIN_HANDLE domain;
  DAT_EP_HANDLE ep;
  CHECK(dapple_xrc_domain_create(side.pz, &domain));
  CHECK(dapple_xrc_ep_create(domain, side.transfers, side.connections, NULL, &ep));
  CHECK(dat_ep_connect(ep, side.address, strtoull(argv[1], NULL, 10), TIMEOUT_US, 0, NULL,
                       DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
  wait_for(side.connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  close_side(&side);
  return 0;
}
