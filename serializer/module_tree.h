#pragma once

#include "serializer/module_registry.h"

namespace tessera {

namespace v1 {
class ModuleTree;
}  // namespace v1

// Both throw ModuleError, with the path of the module at fault.
v1::ModuleTree SerializeModules(const Module& root, const ModuleRegistry& registry);
// `tree` may come from anywhere.
ModulePtr RebuildModules(const v1::ModuleTree& tree, const ModuleRegistry& registry);

}  // namespace tessera
