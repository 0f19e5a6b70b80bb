#pragma once

#include "serializer/module_registry.h"

namespace tessera {

// Each is defined in the file of its name.
void RegisterDropout(ModuleRegistry& registry);
void RegisterExperts(ModuleRegistry& registry);
void RegisterFactorizationMachine(ModuleRegistry& registry);
void RegisterLayerNorm(ModuleRegistry& registry);
void RegisterSelfAttention(ModuleRegistry& registry);
void RegisterSequencePool(ModuleRegistry& registry);
void RegisterTargetAttention(ModuleRegistry& registry);

}  // namespace tessera
