#include "serializer/module_walk.h"

#include <fmt/format.h>

#include <unordered_map>
#include <utility>

namespace tessera {
namespace {

using enum WalkStep::Action;

class Walker {
 public:
  explicit Walker(const ModuleRegistry& registry) : registry_(registry) {}

  std::vector<WalkStep> Walk(const Module& root) && {
    Visit({.module = &root});
    return std::move(steps_);
  }

 private:
  void Visit(WalkStep step) {
    const size_t place = steps_.size();
    if (step.action != kHidden) Decide(step, place);
    const WalkStep::Action action = step.action;
    const Module& module = *step.module;
    steps_.push_back(std::move(step));
    if (action == kShared) return;
    for (const auto& [name, child] : module.children()) {
      Visit({.name = name,
             .path = JoinPath(steps_[place].path, name),
             .depth = steps_[place].depth + 1,
             .module = child.get(),
             .action = action == kDescend ? kDescend : kHidden});
    }
    if (action != kHidden) steps_[place].rebuild_turn = turns_++;
  }

  void Decide(WalkStep& step, size_t place) {
    const auto [first, is_new] = first_places_.try_emplace(step.module, place);
    if (!is_new) {
      step.action = kShared;
      step.first_place = first->second;
      return;
    }
    try {
      step.action = registry_.Find(step.module->type()).serializes_children ? kDescend : kLeaf;
      step.config = registry_.ConfigOf(*step.module);
    } catch (const ModuleError& error) {
      throw ModuleErrorAt(step.path, error);
    }
  }

  const ModuleRegistry& registry_;
  std::vector<WalkStep> steps_;
  std::unordered_map<const Module*, size_t> first_places_;
  size_t turns_ = 0;
};

}  // namespace

std::vector<WalkStep> WalkModules(const Module& root, const ModuleRegistry& registry) {
  return Walker(registry).Walk(root);
}

ModuleError ModuleErrorAt(const std::string& path, const ModuleError& error) {
  const std::string place = path.empty() ? "the root module" : fmt::format("module {:?}", path);
  return ModuleError(fmt::format("{}: {}", place, error.what()));
}

}  // namespace tessera
