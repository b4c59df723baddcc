#include "core/pz.hpp"

#include "core/ia.hpp"

namespace dapple::core {

ProtectionZone::ProtectionZone(Adapter& adapter)
    : Object(adapter, kKind), zone_(adapter.device().create_zone()) {}

}  // namespace dapple::core
