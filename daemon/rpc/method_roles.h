#pragma once

#include <optional>
#include <string_view>

#include "daemon/rpc/tokens.h"

namespace tessera {

// What a call of "/package.Service/Method" needs. Nothing for a method that no one may call.
std::optional<Role> RoleForMethod(std::string_view path);

}  // namespace tessera
