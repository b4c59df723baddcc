/* A registration cache's hook on free(), which deregisters memory while the provider is freeing
 * some of its own. That must be refused, and not deadlock; from the program's own free() it must
 * work. */
#include "common.h"

void __libc_free(void* block); /* NOLINT(bugprone-reserved-identifier): glibc's */

static __thread DAT_LMR_HANDLE volatile cached;
static volatile DAT_RETURN outcome;

void free(void* block) {
  DAT_LMR_HANDLE lmr = cached;
  cached = DAT_HANDLE_NULL;
  if (lmr != DAT_HANDLE_NULL) outcome = dat_lmr_free(lmr);
  __libc_free(block);
}

int main(int argc, char** argv) {
  const Side side = open_side(argc, argv);
  const DAT_REGION_DESCRIPTION region = {.for_va = calloc(1, 64)};
  DAT_LMR_HANDLE lmr;
  CHECK(dat_lmr_create(side.ia, DAT_MEM_TYPE_VIRTUAL, region, 64, side.pz, DAT_MEM_PRIV_ALL_FLAG,
                       DAT_VA_TYPE_VA, &lmr, NULL, NULL, NULL, NULL));
  cached = lmr;
  CHECK(dat_evd_free(side.transfers));
  require(DAT_GET_TYPE(outcome) == DAT_INVALID_STATE, "the call from inside to be refused");
  cached = lmr;
  free(region.for_va);
  CHECK(outcome);
  close_side(&side);
  return 0;
}
