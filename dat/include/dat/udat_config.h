/* What dat_ia_open asks the registry for. */
#ifndef _UDAT_CONFIG_H_
#define _UDAT_CONFIG_H_

#include <dat/dat_platform_specific.h>

#define DAT_VERSION_MAJOR 1
#define DAT_VERSION_MINOR 2

/* Fixed, as in OFA DAPL. Dapple is thread-safe whatever a program asks for. */
#undef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE

#endif
