#include "serializer/module_tree.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <ranges>
#include <utility>

#include "proto/module_tree.pb.h"
#include "serializer/module_walk.h"

namespace tessera {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

void Store(const ModuleConfig& config, Struct& stored);

struct ValueWriter {
  void operator()(bool flag) const { stored.set_bool_value(flag); }
  void operator()(double number) const { stored.set_number_value(number); }
  void operator()(const std::string& text) const { stored.set_string_value(text); }
  void operator()(const ModuleConfig& inner) const { Store(inner, *stored.mutable_struct_value()); }

  template <typename T>
  void operator()(const std::vector<T>& list) const {
    for (const T& item : list) {
      ValueWriter{*stored.mutable_list_value()->add_values()}(item);
    }
  }

  Value& stored;
};

void Store(const ModuleConfig& config, Struct& stored) {
  for (const auto& [key, value] : config.values()) {
    std::visit(ValueWriter{(*stored.mutable_fields())[key]}, value);
  }
}

ModuleConfig Load(const Struct& stored);

double FiniteNumber(const std::string& key, const Value& stored) {
  if (std::isfinite(stored.number_value())) return stored.number_value();
  throw ModuleError(fmt::format("the setting {:?} is not finite", key));
}

ModuleConfig::Value LoadList(const std::string& key, const google::protobuf::ListValue& list) {
  std::vector<double> numbers;
  std::vector<std::string> texts;
  std::vector<ModuleConfig> configs;
  for (const Value& item : list.values()) {
    if (item.has_number_value()) numbers.push_back(FiniteNumber(key, item));
    if (item.has_string_value()) texts.push_back(item.string_value());
    if (item.has_struct_value()) configs.push_back(Load(item.struct_value()));
  }
  if (std::ssize(numbers) == list.values_size()) return numbers;
  if (std::ssize(texts) == list.values_size()) return texts;
  if (std::ssize(configs) == list.values_size()) return configs;
  throw ModuleError(
      fmt::format("the setting {:?} is not a list of only numbers, texts or objects", key));
}

ModuleConfig::Value LoadValue(const std::string& key, const Value& stored) {
  if (stored.has_bool_value()) return stored.bool_value();
  if (stored.has_number_value()) return FiniteNumber(key, stored);
  if (stored.has_string_value()) return stored.string_value();
  if (stored.has_list_value()) return LoadList(key, stored.list_value());
  throw ModuleError(fmt::format("the setting {:?} is neither a plain value nor a list", key));
}

ModuleConfig Load(const Struct& stored) {
  ModuleConfig config;
  for (const auto& [key, value] : stored.fields()) {
    config.Set(key, LoadValue(key, value));
  }
  return config;
}

std::string NamesOf(const std::vector<NamedModule>& modules) {
  return fmt::format("{}", modules | std::views::transform(&NamedModule::name));
}

// Reads the modules in their stored order, and builds each once its children are there.
class Rebuilder {
 public:
  Rebuilder(const v1::ModuleTree& tree, const ModuleRegistry& registry)
      : stored_(tree.modules()), registry_(registry), built_(stored_.size()) {}

  ModulePtr Rebuild() && {
    if (stored_.empty()) throw ModuleError("the tree has no modules");
    ModulePtr root = Next("", 0);
    if (next_ == stored_.size()) return root;
    throw ModuleError(fmt::format("module {:?} has no parent", stored_[next_].name()));
  }

 private:
  ModulePtr Next(const std::string& path, int depth) {
    const int index = next_++;
    const v1::StoredModule& stored = stored_[index];
    std::vector<NamedModule> children;
    while (std::ssize(children) < stored.children() && next_ < stored_.size() &&
           depth < kMaxModuleDepth) {
      const std::string& name = stored_[next_].name();
      children.push_back({name, Next(JoinPath(path, name), depth + 1)});
    }
    try {
      CheckChildCount(stored, std::ssize(children), depth);
      built_[index] = stored.has_same_as() ? Shared(stored) : Build(stored, std::move(children));
    } catch (const ModuleError& error) {
      throw ModuleErrorAt(path, error);
    }
    return built_[index];
  }

  static void CheckChildCount(const v1::StoredModule& stored, int64_t found, int depth) {
    if (found == stored.children()) return;
    if (depth == kMaxModuleDepth) {
      throw ModuleError(fmt::format("modules are nested more than {} deep", kMaxModuleDepth));
    }
    throw ModuleError(fmt::format("it has {} children, but {} follow", stored.children(), found));
  }

  ModulePtr Shared(const v1::StoredModule& stored) const {
    if (!stored.type().empty() || !stored.config().fields().empty() || stored.children() > 0) {
      throw ModuleError("it is the same as another, but has a type, settings or children too");
    }
    // An ancestor is not built yet, so there can be no cycle.
    const int first = stored.same_as();
    if (first >= 0 && first < stored_.size() && built_[first] != nullptr) return built_[first];
    throw ModuleError(
        fmt::format("it is the same as number {}, which is not a whole module before it", first));
  }

  ModulePtr Build(const v1::StoredModule& stored, std::vector<NamedModule> list) const {
    const ModuleSerializer& serializer = registry_.Find(stored.type());
    if (!serializer.serializes_children && !list.empty()) {
      throw ModuleError(fmt::format("it has children, but the type {} is a leaf", stored.type()));
    }
    const ModuleConfig config = Load(stored.config());
    const ModuleChildren children(std::move(list));
    ModulePtr module = serializer.rebuild(config, children);
    if (module->type() != stored.type()) {
      throw ModuleError(
          fmt::format("its children make it a {}, and not a {}", module->type(), stored.type()));
    }
    if (serializer.serializes_children && module->children() != children.list()) {
      throw ModuleError(
          fmt::format("it must have just the children that it was handed, {}, but has {}",
                      NamesOf(children.list()), NamesOf(module->children())));
    }
    if (const auto key = config.FirstNotIn(registry_.ConfigOf(*module))) {
      throw ModuleError(fmt::format("the type {} has no setting {:?}", stored.type(), *key));
    }
    return module;
  }

  const google::protobuf::RepeatedPtrField<v1::StoredModule>& stored_;
  const ModuleRegistry& registry_;
  std::vector<ModulePtr> built_;
  int next_ = 0;
};

}  // namespace

v1::ModuleTree SerializeModules(const Module& root, const ModuleRegistry& registry) {
  v1::ModuleTree tree;
  std::vector<int> stored_indices;  // For each step.
  for (const WalkStep& step : WalkModules(root, registry)) {
    stored_indices.push_back(tree.modules_size());
    if (step.action == WalkStep::Action::kHidden) continue;
    v1::StoredModule& stored = *tree.add_modules();
    stored.set_name(step.name);
    if (step.first_place) {
      stored.set_same_as(stored_indices[*step.first_place]);
      continue;
    }
    stored.set_type(step.module->type());
    if (!step.config.values().empty()) Store(step.config, *stored.mutable_config());
    if (step.action == WalkStep::Action::kDescend) {
      stored.set_children(static_cast<int>(step.module->children().size()));
    }
  }
  return tree;
}

ModulePtr RebuildModules(const v1::ModuleTree& tree, const ModuleRegistry& registry) {
  return Rebuilder(tree, registry).Rebuild();
}

}  // namespace tessera
