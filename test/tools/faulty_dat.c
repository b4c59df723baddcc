/* Preloaded into dapple, this makes the path beneath it misbehave as DAPPLE_TEST_FAULT says:
 *
 *   corrupt  sends and RDMA writes carry a wrong first byte
 *   slow     each send or RDMA write takes 5 ms
 *   lossy    every 500th unsignalled datagram is dropped
 *   deaf     no receive is really posted
 *   yama     process_vm_readv is forbidden
 *   count    nothing goes wrong, and a line on stderr tells of each process's 1000th dequeue
 *
 * It also serves as a provider that crashes as it starts. */
#define _GNU_SOURCE
#include <dapple/extensions.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int fault_is(const char* name) {
  const char* fault = getenv("DAPPLE_TEST_FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

static void damage(DAT_COUNT count, const DAT_LMR_TRIPLET* segments) {
  if (count == 0 || segments->segment_length < 2) return; /* a lone byte is a flag */
  if (fault_is("corrupt")) *(char*)(uintptr_t)segments->virtual_address = 0x7e;
}

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  damage(count, segments);
  if (fault_is("slow")) usleep(5000);
  return NEXT(dat_ep_post_send)(ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* target,
                                  DAT_COMPLETION_FLAGS flags) {
  damage(count, segments);
  if (fault_is("slow")) usleep(5000);
  return NEXT(dat_ep_post_rdma_write)(ep, count, segments, cookie, target, flags);
}

DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT* event) {
  static unsigned calls;
  if (fault_is("count") && ++calls == 1000) (void)fputs("1000 dequeues\n", stderr);
  return NEXT(dat_evd_dequeue)(evd, event);
}

DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  if (fault_is("deaf")) return DAT_SUCCESS;
  return NEXT(dat_ep_post_recv)(ep, count, segments, cookie, flags);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec* local, unsigned long local_count,
                         const struct iovec* remote, unsigned long remote_count,
                         unsigned long flags) {
  errno = EPERM;
  if (fault_is("yama")) return -1;
  return NEXT(process_vm_readv)(pid, local, local_count, remote, remote_count, flags);
}

/* The tests that preload this use no extension but the UD send and the link query. */
DAT_RETURN dat_extension_op(DAT_HANDLE ep, DAT_EXTENDED_OP op, ...) {
  static unsigned unsignalled;
  va_list arguments;
  va_start(arguments, op);
  if (op == DAPPLE_EP_QUERY_LINK_OP) {
    DAPPLE_LINK* link = va_arg(arguments, DAPPLE_LINK*);
    va_end(arguments);
    return NEXT(dat_extension_op)(ep, op, link);
  }
  if (op != DAT_IB_UD_SEND_OP) abort();
  const DAT_COUNT count = va_arg(arguments, DAT_COUNT);
  DAT_LMR_TRIPLET* segments = va_arg(arguments, DAT_LMR_TRIPLET*);
  DAT_IB_ADDR_HANDLE* peer = va_arg(arguments, DAT_IB_ADDR_HANDLE*);
  const DAT_DTO_COOKIE cookie = va_arg(arguments, DAT_DTO_COOKIE);
  const DAT_COMPLETION_FLAGS flags = va_arg(arguments, DAT_COMPLETION_FLAGS);
  va_end(arguments);

  damage(count, segments);
  if (fault_is("lossy") && flags == DAT_COMPLETION_SUPPRESS_FLAG && ++unsignalled % 500 == 0) {
    return DAT_SUCCESS;
  }
  return NEXT(dat_extension_op)(ep, op, count, segments, peer, cookie, flags);
}

void dat_provider_init(const DAT_PROVIDER_INFO* info, const char* instance_data) {
  (void)info;
  (void)instance_data;
  abort();
}
