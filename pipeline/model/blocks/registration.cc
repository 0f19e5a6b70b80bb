#include "pipeline/model/blocks/registration.h"

#include "pipeline/model/blocks/blocks.h"

namespace tessera {

void RegisterBlockModules(ModuleRegistry& registry) {
  RegisterDropout(registry);
  RegisterExperts(registry);
  RegisterFactorizationMachine(registry);
  RegisterLayerNorm(registry);
  RegisterSelfAttention(registry);
  RegisterSequencePool(registry);
  RegisterTargetAttention(registry);
}

}  // namespace tessera
