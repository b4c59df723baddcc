// Both versions' types at once: DAT 1.2's under their own names, and DAT 2.0's in v2.
#pragma once

// What DAT's headers include, so that it stays out of the namespace.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>

namespace dapple::v2 {
#include <dat2/types/adapter.h>
#include <dat2/types/endpoint.h>
#include <dat2/types/event.h>
}  // namespace dapple::v2

// The macros that DAT 1.2 defines otherwise, and the include guards that the two share.
#undef _DAT_ERROR_H_
#undef _DAT_PLATFORM_SPECIFIC_H_
#undef _UDAT_CONFIG_H_
#undef DAT_CONNECT_MULTIPATH_REQUESTED_FLAG
#undef DAT_EP_FIELD_ALL
#undef DAT_EP_FIELD_CONNECT_EVD_HANDLE
#undef DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR
#undef DAT_EP_FIELD_LOCAL_PORT_QUAL
#undef DAT_EP_FIELD_PZ_HANDLE
#undef DAT_EP_FIELD_RECV_EVD_HANDLE
#undef DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR
#undef DAT_EP_FIELD_REMOTE_PORT_QUAL
#undef DAT_EP_FIELD_REQUEST_EVD_HANDLE
#undef DAT_EP_FIELD_SRQ_HANDLE
#undef DAT_IA_FIELD_ALL
#undef DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR
#undef DAT_IA_FIELD_IA_NUM_VENDOR_ATTR
#undef DAT_IA_FIELD_IA_TRANSPORT_ATTR
#undef DAT_IA_FIELD_IA_VENDOR_ATTR
#undef DAT_PROVIDER_FIELD_ALL
#undef DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR
#undef DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR
#undef DAT_VERSION_MAJOR
#undef DAT_VERSION_MINOR

#include <dat/dat_registry.h>
