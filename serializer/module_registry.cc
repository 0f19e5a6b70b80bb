#include "serializer/module_registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace tessera {

const NamedModule& ModuleChildren::Find(std::string_view name) const {
  const auto child = std::ranges::find(list_, name, &NamedModule::name);
  if (child == list_.end()) throw ModuleError(fmt::format("its child {:?} is missing", name));
  return *child;
}

void ModuleChildren::RefuseType(const NamedModule& child) {
  throw ModuleError(
      fmt::format("its child {:?} cannot be of the type {}", child.name, child.module->type()));
}

void ModuleRegistry::Add(std::string_view type, ModuleSerializer serializer) {
  const auto [entry, is_new] = serializers_.try_emplace(std::string(type));
  if (!is_new) throw std::logic_error(fmt::format("the module type {} is registered twice", type));
  entry->second = std::move(serializer);
}

const ModuleSerializer& ModuleRegistry::Find(const std::string& type) const {
  const auto entry = serializers_.find(type);
  if (entry != serializers_.end()) return entry->second;
  throw ModuleError(fmt::format("the type {:?} is unknown", type));
}

ModuleConfig ModuleRegistry::ConfigOf(const Module& module) const {
  const ModuleSerializer& serializer = Find(module.type());
  return serializer.save ? serializer.save(module) : ModuleConfig();
}

}  // namespace tessera
