#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "serializer/module.h"

namespace tessera {

// The rebuilt children that a compound module is handed. Asking for one that is not there, or is
// not a T, throws ModuleError.
class ModuleChildren {
 public:
  explicit ModuleChildren(std::vector<NamedModule> list) : list_(std::move(list)) {}

  const std::vector<NamedModule>& list() const { return list_; }

  template <typename T>
  std::shared_ptr<const T> Get(std::string_view name) const {
    return As<T>(Find(name));
  }

  template <typename T>
  std::vector<std::shared_ptr<const T>> All() const {
    std::vector<std::shared_ptr<const T>> all;
    all.reserve(list_.size());
    for (const NamedModule& child : list_) {
      all.push_back(As<T>(child));
    }
    return all;
  }

 private:
  template <typename T>
  static std::shared_ptr<const T> As(const NamedModule& child) {
    auto typed = std::dynamic_pointer_cast<const T>(child.module);
    if (typed == nullptr) RefuseType(child);
    return typed;
  }

  const NamedModule& Find(std::string_view name) const;
  [[noreturn]] static void RefuseType(const NamedModule& child);

  std::vector<NamedModule> list_;
};

struct ModuleSerializer {
  // Null for a type without settings.
  std::function<ModuleConfig(const Module&)> save;
  // The module must have exactly the children that it is handed. A setting that it does not save
  // again counts as unknown.
  std::function<ModulePtr(const ModuleConfig&, const ModuleChildren&)> rebuild;
  // A leaf says no: its settings cover all that lies below it, and it is handed no children.
  bool serializes_children = true;
};

class ModuleRegistry {
 public:
  void Add(std::string_view type, ModuleSerializer serializer);

  // For a class with a static `Rebuild`. It may have `Save`, and `kSerializesChildren`.
  template <typename T>
  void Add(std::string_view type = T::kType) {
    ModuleSerializer serializer = {.rebuild = &T::Rebuild};
    if constexpr (requires { &T::Save; }) {
      serializer.save = [](const Module& module) { return dynamic_cast<const T&>(module).Save(); };
    }
    if constexpr (requires { T::kSerializesChildren; }) {
      serializer.serializes_children = T::kSerializesChildren;
    }
    Add(type, std::move(serializer));
  }

  // Throws ModuleError for an unknown type.
  const ModuleSerializer& Find(const std::string& type) const;
  ModuleConfig ConfigOf(const Module& module) const;

 private:
  std::map<std::string, ModuleSerializer> serializers_;
};

}  // namespace tessera
