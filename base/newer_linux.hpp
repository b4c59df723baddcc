// What we use of Linux that the headers of RHEL 8 lack. An older kernel fails the call.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

// Calls added since Linux 5.1 have one number on every architecture but Alpha and MIPS.
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
