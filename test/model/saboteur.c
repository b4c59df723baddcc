/* Preloaded to break one promise of DAT now and then, which the model checker must notice.
 * DAPPLE_SABOTAGE names the fault. */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static int strikes(const char* fault) {
  static unsigned chances;
  const char* chosen = getenv("DAPPLE_SABOTAGE");
  return chosen != NULL && strcmp(chosen, fault) == 0 &&
         __atomic_add_fetch(&chances, 1, __ATOMIC_RELAXED) % 16 == 0;
}

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  if (count > 0 && segments[0].segment_length > 0 && strikes("flipped-bit")) {
    *(unsigned char*)segments[0].virtual_address ^= 2;
  }
  if ((flags & DAT_COMPLETION_SUPPRESS_FLAG) && strikes("extra-event")) {
    flags &= ~DAT_COMPLETION_SUPPRESS_FLAG;
  }
  return NEXT(dat_ep_post_send)(ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* source,
                                 DAT_COMPLETION_FLAGS flags) {
  if ((flags & DAT_COMPLETION_SUPPRESS_FLAG) && strikes("lost-read")) return DAT_SUCCESS;
  return NEXT(dat_ep_post_rdma_read)(ep, count, segments, cookie, source, flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* target,
                                  DAT_COMPLETION_FLAGS flags) {
  if (count == 2 && segments[0].segment_length > 0 && strikes("swapped-segments")) {
    DAT_LMR_TRIPLET swapped[2] = {segments[1], segments[0]};
    return NEXT(dat_ep_post_rdma_write)(ep, count, swapped, cookie, target, flags);
  }
  return NEXT(dat_ep_post_rdma_write)(ep, count, segments, cookie, target, flags);
}
