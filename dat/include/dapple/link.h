/* What carries a connection. Include <dapple/extensions.h>, which has the rules for extensions. */
#ifndef DAPPLE_LINK_H
#define DAPPLE_LINK_H

#include <dat2/udat.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPPLE_ATTR_LINK_QUERY "DAPPLE_LINK_QUERY"

#define DAPPLE_EP_QUERY_LINK_OP 0x440

typedef enum dapple_link_kind {
  DAPPLE_LINK_NONE, /* there has been no connection since the endpoint was made or reset */
  DAPPLE_LINK_SHM,
  DAPPLE_LINK_TCP,
  DAPPLE_LINK_VERBS
} DAPPLE_LINK_KIND;

typedef struct dapple_link {
  DAPPLE_LINK_KIND kind;
  char why[252]; /* in words, for people; it ends with a zero */
} DAPPLE_LINK;

/* Says which link a connection uses, and why. A UD endpoint has no one link, and gives NONE. */
static inline DAT_RETURN dapple_ep_query_link(DAT_EP_HANDLE ep, DAPPLE_LINK* link) {
  return dat_extension_op(ep, DAPPLE_EP_QUERY_LINK_OP, link);
}

#ifdef __cplusplus
}
#endif

#endif
