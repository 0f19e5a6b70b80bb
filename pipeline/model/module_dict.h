#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "serializer/module_registry.h"

namespace tessera {

// Nothing but its children, in order.
class ModuleDict : public Module {
 public:
  static constexpr std::string_view kType = "ModuleDict";

  explicit ModuleDict(std::vector<NamedModule> children) : Module(kType, std::move(children)) {}

  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return std::make_shared<ModuleDict>(children.list());
  }

  // Throws ModuleError if one is not a T.
  template <typename T>
  std::vector<std::shared_ptr<const T>> All() const {
    return ModuleChildren(children()).All<T>();
  }
};

}  // namespace tessera
