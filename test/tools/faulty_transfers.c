/* Preloaded into dapple, this spoils a few transfers in silence, as DAPPLE_TEST_FAULT says:
 *
 *   first-segment  a short send leaves out all but its first segment
 *   short-write    an RDMA write of 4,097 bytes in one segment leaves out its last
 *   long-write     the same write moves one byte too many
 *   shifted-read   an RDMA read of 65,536 bytes starts a byte late
 *   crash          the first RDMA write kills its process */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int asked_for(const char* name) {
  const char* fault = getenv("DAPPLE_TEST_FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  if (asked_for("first-segment") && count > 1 && segments->segment_length < 16) count = 1;
  return NEXT(dat_ep_post_send)(ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* target,
                                  DAT_COMPLETION_FLAGS flags) {
  DAT_RMR_TRIPLET roomy = *target;
  if (asked_for("crash")) (void)raise(SIGKILL);
  if (count == 1 && segments->segment_length == 4097) {
    if (asked_for("short-write")) --segments->segment_length;
    if (asked_for("long-write")) roomy.segment_length = ++segments->segment_length;
  }
  return NEXT(dat_ep_post_rdma_write)(ep, count, segments, cookie, &roomy, flags);
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* source,
                                 DAT_COMPLETION_FLAGS flags) {
  DAT_RMR_TRIPLET moved = *source;
  if (asked_for("shifted-read") && moved.segment_length == 65536) ++moved.virtual_address;
  return NEXT(dat_ep_post_rdma_read)(ep, count, segments, cookie, &moved, flags);
}
