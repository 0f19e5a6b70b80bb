#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "serializer/module_registry.h"

namespace tessera {

// One place that the walk comes by.
struct WalkStep {
  enum class Action {
    kDescend,  // It is serialized, and its children follow.
    kLeaf,     // It is serialized with all below it, and the walk resumes at its sibling.
    kHidden,   // It lies below a leaf, and is skipped.
    kShared,   // It was serialized at an earlier place.
  };

  std::string name;  // In its parent. Empty at the root, like `path`.
  std::string path;
  int depth = 0;
  const Module* module = nullptr;
  Action action = Action::kDescend;
  ModuleConfig config;                 // Of a module that is serialized here.
  std::optional<size_t> first_place;   // Of a shared one: an index into the steps.
  std::optional<size_t> rebuild_turn;  // Of one that is serialized here: children come first.
};

// The schedule of serializing `root`, parents first. Throws ModuleError for an unknown type.
std::vector<WalkStep> WalkModules(const Module& root, const ModuleRegistry& registry);

// The same error, with the place in front of it.
ModuleError ModuleErrorAt(const std::string& path, const ModuleError& error);

}  // namespace tessera
