// The walk and the rebuilding, over types that only this test registers.

#include "serializer/module_tree.h"

#include <google/protobuf/util/message_differencer.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>
#include <map>
#include <random>

#include "proto/module_tree.pb.h"
#include "serializer/module_walk.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using google::protobuf::util::MessageDifferencer;
using enum WalkStep::Action;

struct Weight : Module {
  static constexpr std::string_view kType = "Weight";

  explicit Weight(int64_t elements) : Module(kType), size(elements) {}
  static ModulePtr Rebuild(const ModuleConfig& config, const ModuleChildren& /*children*/) {
    return std::make_shared<Weight>(config.Count("size", 1, 100));
  }
  ModuleConfig Save() const { return ModuleConfig().SetCount("size", size); }
  std::vector<ModuleTensor> tensors() const override { return {{"weight", {size}}}; }

  int64_t size;
};

struct Group : Module {
  static constexpr std::string_view kType = "Group";

  explicit Group(std::vector<NamedModule> children) : Module(kType, std::move(children)) {}
  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
    return std::make_shared<Group>(children.list());
  }
  bool Wraps(std::string_view child) const override { return child == "wrapped"; }
};

struct Unregistered : Module {
  Unregistered() : Module("Unregistered") {}
};

// It makes its own children, which could not be serialized.
struct Leaf : Module {
  static constexpr std::string_view kType = "Leaf";
  static constexpr bool kSerializesChildren = false;

  Leaf()
      : Module(kType, {{"table", std::make_shared<Weight>(7)},
                       {"odd", std::make_shared<Unregistered>()}}) {}
  static ModulePtr Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& /*children*/) {
    return std::make_shared<Leaf>();
  }
};

ModuleRegistry NewRegistry() {
  ModuleRegistry registry;
  registry.Add<Weight>();
  registry.Add<Group>();
  registry.Add<Leaf>();
  return registry;
}

ModulePtr GroupOf(std::vector<NamedModule> children) {
  return std::make_shared<Group>(std::move(children));
}

ModulePtr Example() {
  const ModulePtr shared = GroupOf({{"w", std::make_shared<Weight>(3)}});
  return GroupOf({{"leaf", std::make_shared<Leaf>()},
                  {"wrapped", GroupOf({{"first", shared}})},
                  {"again", shared}});
}

v1::ModuleTree StoredExample() {
  return SerializeModules(*Example(), NewRegistry());
}

ModulePtr RandomModule(std::mt19937& random, int depth, std::vector<ModulePtr>& made) {
  const unsigned kind = random() % 8;
  if (kind == 0 && !made.empty()) return made[random() % made.size()];
  if (kind == 1) return made.emplace_back(std::make_shared<Leaf>());
  if (kind == 2 || depth == 0) return made.emplace_back(std::make_shared<Weight>(1 + random() % 9));
  std::vector<ModulePtr> children(random() % 4);
  for (ModulePtr& child : children) {
    child = RandomModule(random, depth - 1, made);
  }
  return made.emplace_back(GroupOf(Numbered(children)));
}

// Spells out every place, and numbers the modules as they first appear.
std::string Outline(const Module& module, std::map<const Module*, size_t>& numbers) {
  std::string text = module.type() + "#" +
                     std::to_string(numbers.try_emplace(&module, numbers.size()).first->second);
  for (const ModuleTensor& tensor : module.tensors()) {
    text += "[" + std::to_string(tensor.shape[0]) + "]";
  }
  for (const auto& [name, child] : module.children()) {
    text += "(" + name + "=" + Outline(*child, numbers) + ")";
  }
  return text;
}

std::string Outline(const Module& module) {
  std::map<const Module*, size_t> numbers;
  return Outline(module, numbers);
}

TEST_CASE("the walk goes parent first, skips what a leaf hides and resumes at its sibling") {
  const ModulePtr root = Example();
  std::vector<std::pair<std::string, WalkStep::Action>> found;
  const std::vector<WalkStep> steps = WalkModules(*root, NewRegistry());
  found.reserve(steps.size());
  for (const WalkStep& step : steps) {
    found.emplace_back(step.path, step.action);
  }
  CHECK(found == decltype(found){{"", kDescend},
                                 {"leaf", kLeaf},
                                 {"leaf.table", kHidden},
                                 {"leaf.odd", kHidden},
                                 {"wrapped", kDescend},
                                 {"wrapped.first", kDescend},
                                 {"wrapped.first.w", kDescend},
                                 {"again", kShared}});
  CHECK(steps.back().first_place == 5);
  CHECK(steps[6].config.ToString() == "size: 3");
  CHECK(StoredExample().modules_size() == 6);
}

TEST_CASE("rebuilding goes child first, in the turns that the walk tells") {
  std::vector<std::string> built;
  ModuleRegistry registry;
  for (const std::string type : {"Weight", "Group", "Leaf"}) {
    ModuleSerializer serializer = NewRegistry().Find(type);
    serializer.rebuild = [&built, real = serializer.rebuild](const auto& config,
                                                             const ModuleChildren& children) {
      ModulePtr module = real(config, children);
      built.push_back(module->type() + std::to_string(children.list().size()));
      return module;
    };
    registry.Add(type, serializer);
  }
  const ModulePtr root = RebuildModules(StoredExample(), registry);
  CHECK(built == std::vector<std::string>{"Leaf0", "Weight0", "Group1", "Group1", "Group3"});
  for (const WalkStep& step : WalkModules(*root, registry)) {
    if (step.rebuild_turn) CHECK(built[*step.rebuild_turn].starts_with(step.module->type()));
  }
}

TEST_CASE("a shared tensor is listed once, under its first key") {
  const ModulePtr root = Example();
  const std::vector<KeyedTensor> tensors = TensorsOf(*root);
  REQUIRE(tensors.size() == 2);
  CHECK(tensors[0].tensor.name == "leaf.table.weight");
  CHECK(tensors[1].tensor.name == "first.w.weight");
  CHECK(tensors[1].aliases == std::vector<std::string>{"again.w.weight"});

  const ModulePtr clash = GroupOf({{"a", std::make_shared<Weight>(1)},
                                   {"wrapped", GroupOf({{"a", std::make_shared<Weight>(1)}})}});
  CHECK_THROWS_WITH(TensorsOf(*clash), "two tensors have the key \"a.weight\"");
}

TEST_CASE("random nested compounds come back the same, with the same sharing") {
  const ModuleRegistry registry = NewRegistry();
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<ModulePtr> made;
    const ModulePtr root = RandomModule(random, 6, made);
    const v1::ModuleTree stored = SerializeModules(*root, registry);
    const ModulePtr rebuilt = RebuildModules(stored, registry);
    REQUIRE(Outline(*rebuilt) == Outline(*root));
    REQUIRE(MessageDifferencer::Equals(SerializeModules(*rebuilt, registry), stored));
  }
}

TEST_CASE("an unknown type is an error with its path, in both directions") {
  const ModulePtr root = GroupOf({{"a", GroupOf({{"b", std::make_shared<Unregistered>()}})}});
  CHECK_THROWS_WITH(SerializeModules(*root, NewRegistry()),
                    "module \"a.b\": the type \"Unregistered\" is unknown");
  v1::ModuleTree stored = StoredExample();
  stored.mutable_modules(4)->set_type("Attention");
  CHECK_THROWS_WITH(RebuildModules(stored, NewRegistry()),
                    "module \"wrapped.first.w\": the type \"Attention\" is unknown");
}

TEST_CASE("a compound that makes a child of its own is refused") {
  ModuleRegistry registry;
  registry.Add<Weight>();
  registry.Add("Group", {.rebuild = [](const ModuleConfig&, const ModuleChildren&) {
                 return GroupOf({{"w", std::make_shared<Weight>(3)}});
               }});
  const ModulePtr root = GroupOf({{"w", std::make_shared<Weight>(3)}});
  CHECK_THROWS_WITH(RebuildModules(SerializeModules(*root, registry), registry),
                    ContainsSubstring("must have just the children that it was handed"));
}

TEST_CASE("modules nest to the stated depth, and no further") {
  ModulePtr root = std::make_shared<Weight>(1);
  for (int depth = 0; depth < kMaxModuleDepth; ++depth) {
    root = GroupOf({{"in", root}});
  }
  const v1::ModuleTree deepest = SerializeModules(*root, NewRegistry());
  CHECK(Outline(*RebuildModules(deepest, NewRegistry())) == Outline(*root));
  CHECK_THROWS_WITH(GroupOf({{"in", root}}), "modules are nested more than 64 deep");

  v1::ModuleTree endless;
  for (int depth = 0; depth < 100'000; ++depth) {
    *endless.add_modules() = deepest.modules(1);
  }
  CHECK_THROWS_WITH(RebuildModules(endless, NewRegistry()), ContainsSubstring("more than 64 deep"));
}

TEST_CASE("a few shared modules cannot stand for a tree without end") {
  const auto double_forty_times = [] {
    ModulePtr root = std::make_shared<Weight>(1);
    for (int depth = 0; depth < 40; ++depth) {
      root = GroupOf({{"left", root}, {"right", root}});
    }
  };
  CHECK_THROWS_WITH(double_forty_times(), ContainsSubstring("the tree is too large"));
}

TEST_CASE("each fault in a stored tree is named") {
  const auto error_after = [](int index, const std::function<void(v1::StoredModule&)>& spoil) {
    v1::ModuleTree stored = StoredExample();
    spoil(*stored.mutable_modules(index));
    try {
      RebuildModules(stored, NewRegistry());
    } catch (const ModuleError& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const auto setting = [](v1::StoredModule& module, const char* key) -> google::protobuf::Value& {
    return (*module.mutable_config()->mutable_fields())[key];
  };
  CHECK(error_after(0, [](auto& root) { root.set_children(4); }) ==
        "the root module: it has 4 children, but 3 follow");
  CHECK(error_after(0, [](auto& root) { root.set_children(2); }) ==
        "module \"again\" has no parent");
  CHECK(error_after(1, [](auto& leaf) { leaf.set_children(-1); }) ==
        "module \"leaf\": it has -1 children, but 0 follow");
  CHECK(error_after(1, [](auto& leaf) { leaf.set_children(1); }) ==
        "module \"leaf\": it has children, but the type Leaf is a leaf");
  CHECK(error_after(5, [](auto& again) { again.set_name("leaf"); }) ==
        "the root module: two of its children are named \"leaf\"");
  for (const int first : {-1, 0, 5, 6}) {
    CHECK_THAT(error_after(5, [&](auto& again) { again.set_same_as(first); }),
               ContainsSubstring("not a whole module before it"));
  }
  CHECK_THAT(error_after(4, [](auto& weight) { weight.clear_config(); }),
             ContainsSubstring("the setting size is missing"));
  for (const double size : {0.0, 2.5, 1e300}) {
    CHECK_THAT(
        error_after(4, [&](auto& weight) { setting(weight, "size").set_number_value(size); }),
        ContainsSubstring("not a whole number from 1 to 100"));
  }
  CHECK_THAT(error_after(4, [&](auto& weight) { setting(weight, "size").set_number_value(NAN); }),
             ContainsSubstring("is not finite"));
  CHECK_THAT(error_after(4, [&](auto& weight) { setting(weight, "size").set_string_value("3"); }),
             ContainsSubstring("is not a number"));
  CHECK_THAT(error_after(4, [&](auto& weight) { setting(weight, "gain").set_bool_value(true); }),
             ContainsSubstring("the type Weight has no setting \"gain\""));
  CHECK_THROWS_WITH(RebuildModules({}, NewRegistry()), "the tree has no modules");
}

}  // namespace
}  // namespace tessera
