/* Reserved by DAT for vendors' additions. Dapple has none for DAT 1.2. */
#ifndef _DAT_VENDOR_SPECIFIC_H_
#define _DAT_VENDOR_SPECIFIC_H_

#include <dat/dat_platform_specific.h>

#endif
