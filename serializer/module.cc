#include "serializer/module.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace tessera {
namespace {

// A few modules that share one another can stand for a tree that no walk would ever finish.
constexpr int64_t kMaxPlaces = int64_t{1} << 21;
constexpr int64_t kMaxPathBytes = int64_t{1} << 28;

class TensorCollector {
 public:
  std::vector<KeyedTensor> Collect(const Module& root) && {
    Visit(root, "");
    return std::move(tensors_);
  }

 private:
  void Visit(const Module& module, const std::string& prefix) {
    const auto [first, is_new] = first_tensors_.try_emplace(&module, tensors_.size());
    int index = 0;
    for (ModuleTensor& tensor : module.tensors()) {
      tensor.name = JoinPath(prefix, tensor.name);
      if (!keys_.insert(tensor.name).second) {
        throw ModuleError(fmt::format("two tensors have the key {:?}", tensor.name));
      }
      if (is_new) {
        tensors_.push_back({std::move(tensor), {}, &module, index});
      } else {
        tensors_[first->second + index].aliases.push_back(std::move(tensor.name));
      }
      ++index;
    }
    for (const auto& [name, child] : module.children()) {
      Visit(*child, module.Wraps(name) ? prefix : JoinPath(prefix, name));
    }
  }

  std::vector<KeyedTensor> tensors_;
  std::unordered_map<const Module*, size_t> first_tensors_;
  std::unordered_set<std::string> keys_;
};

}  // namespace

Module::Module(std::string_view type, std::vector<NamedModule> children)
    : type_(type), children_(std::move(children)) {
  std::unordered_set<std::string_view> names;
  for (const auto& [name, child] : children_) {
    if (name.empty()) throw ModuleError("one of its children has no name");
    if (!names.insert(name).second) {
      throw ModuleError(fmt::format("two of its children are named {:?}", name));
    }
    depth_ = std::max(depth_, child->depth_ + 1);
    places_ += child->places_;
    path_bytes_ += child->path_bytes_ + child->places_ * (std::ssize(name) + 1);
    if (places_ > kMaxPlaces || path_bytes_ > kMaxPathBytes) {
      throw ModuleError(
          fmt::format("the tree is too large: it may have {} places, with {} MiB of paths",
                      kMaxPlaces, kMaxPathBytes >> 20));
    }
  }
  if (depth_ > kMaxModuleDepth) {
    throw ModuleError(fmt::format("modules are nested more than {} deep", kMaxModuleDepth));
  }
}

std::string JoinPath(std::string_view parent, std::string_view name) {
  return fmt::format("{}{}{}", parent, parent.empty() || name.empty() ? "" : ".", name);
}

std::vector<KeyedTensor> TensorsOf(const Module& root) {
  return TensorCollector().Collect(root);
}

}  // namespace tessera
