/* Reserved by DAT for vendors' user-space additions. Dapple has none for DAT 1.2. */
#ifndef _UDAT_VENDOR_SPECIFIC_H_
#define _UDAT_VENDOR_SPECIFIC_H_

#include <dat/dat_vendor_specific.h>

#endif
