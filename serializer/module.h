#pragma once

// A model is a tree of modules. They say what it is, and hold no weights, so they cost next to
// nothing. They never change, and so one module may have several places: it is then shared.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/dtype.h"
#include "serializer/module_config.h"

namespace tessera {

// The most levels below any module.
inline constexpr int kMaxModuleDepth = 64;

class Module;
using ModulePtr = std::shared_ptr<const Module>;

struct NamedModule {
  std::string name;
  ModulePtr module;

  bool operator==(const NamedModule&) const = default;
};

struct ModuleTensor {
  std::string name;
  std::vector<int64_t> shape;
  Dtype dtype = Dtype::kFp32;
};

class Module {
 public:
  virtual ~Module() = default;

  // The name under which its serializer is registered.
  const std::string& type() const { return type_; }
  const std::vector<NamedModule>& children() const { return children_; }

  // Its own tensors, named from here on.
  virtual std::vector<ModuleTensor> tensors() const { return {}; }
  // Whether it only wraps this child, whose name is then left out of the tensors' keys.
  virtual bool Wraps(std::string_view /*child*/) const { return false; }

 protected:
  // Throws ModuleError if names are empty or repeat, or if the tree gets too deep or too large.
  explicit Module(std::string_view type, std::vector<NamedModule> children = {});

 private:
  std::string type_;
  std::vector<NamedModule> children_;
  // Of the tree below it, with a shared module counted at each of its places.
  int depth_ = 0;
  int64_t places_ = 1;
  int64_t path_bytes_ = 0;
};

// Names the modules 0, 1, 2 and so on.
template <typename T>
std::vector<NamedModule> Numbered(const std::vector<std::shared_ptr<const T>>& modules) {
  std::vector<NamedModule> named;
  named.reserve(modules.size());
  for (const auto& module : modules) {
    named.push_back({std::to_string(named.size()), module});
  }
  return named;
}

// `parent.name`, or whichever of the two is not empty.
std::string JoinPath(std::string_view parent, std::string_view name);

// A tensor of the state dict.
struct KeyedTensor {
  ModuleTensor tensor;               // Its name is the key of its first place.
  std::vector<std::string> aliases;  // The keys of a shared module's later places.
  const Module* owner = nullptr;
  int index = 0;  // Among the owner's tensors.
};

// Each tensor once, parents first. Throws ModuleError if two have one key.
std::vector<KeyedTensor> TensorsOf(const Module& root);

}  // namespace tessera
