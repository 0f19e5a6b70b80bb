#include "pipeline/model/feature_modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "pipeline/model/message_settings.h"
#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using v1::Transform;

constexpr std::string_view kDenseFeature = "DenseFeature";
constexpr std::string_view kSparseFeature = "SparseFeature";
constexpr int kMaxCrossInputs = 16;
const FieldNames kNotFeatureSettings = {"columns", "transforms", "embedding"};
// The collection has these, but for the sharding and the optimizer, which are no part of a model.
const FieldNames kTableFields = {"rows", "dim", "dtype", "keyed", "sharding", "optimizer"};
const FieldNames kNotPostprocSettings = {"name", "transform"};

void Require(bool holds, const char* otherwise) {
  if (!holds) throw ModuleError(otherwise);
}

// What the readers rely on. A job has been checked more closely, but a stored tree has not.
void CheckSettings(const Transform& transform) {
  const auto& boundaries = transform.bucketize().boundaries();
  const Transform::Clamp& clamp = transform.clamp();
  Require(std::ranges::adjacent_find(boundaries, std::greater_equal()) == boundaries.end() &&
              (!transform.has_bucketize() || !boundaries.empty()),
          "its boundaries are missing, or do not rise");
  Require(!clamp.has_min() || !clamp.has_max() || clamp.min() <= clamp.max(),
          "its min is above its max");
  Require(!transform.has_standardize() || transform.standardize().std() > 0,
          "its std is not above 0");
  Require(!transform.has_truncate() || (transform.truncate().max_length() > 0 &&
                                        std::in_range<int32_t>(transform.truncate().max_length())),
          "its max_length is not from 1 to 2^31 - 1");
  Require(!transform.has_top_k() || transform.top_k().k() > 0, "its k is not above 0");
  Require(!transform.has_fill_missing() || !transform.fill_missing().value().empty(),
          "its value is missing");
  Require(!transform.has_vocabulary() || !transform.vocabulary().file().empty(),
          "its file is missing");
}

// One without trained weights.
class TransformModule : public Module {
 public:
  TransformModule(const FieldDescriptor* kind, Transform transform)
      : Module(kind->message_type()->name()), kind_(kind), transform_(std::move(transform)) {
    CheckSettings(transform_);
  }

  static void Register(const FieldDescriptor* kind, ModuleRegistry& registry) {
    const auto save = [](const Module& module) {
      const auto& self = dynamic_cast<const TransformModule&>(module);
      ModuleConfig config;
      SaveSettings(Transform::GetReflection()->GetMessage(self.transform_, self.kind_), {}, config);
      return config;
    };
    const auto rebuild = [kind](const ModuleConfig& config, const ModuleChildren& /*children*/) {
      Transform transform;
      LoadSettings(config, {}, *Transform::GetReflection()->MutableMessage(&transform, kind));
      return NewTransformModule(transform);
    };
    registry.Add(kind->message_type()->name(), {save, rebuild});
  }

  const Transform& transform() const { return transform_; }

 private:
  const FieldDescriptor* kind_;
  Transform transform_;
};

Transform TransformOf(const Module& module) {
  if (const auto* plain = dynamic_cast<const TransformModule*>(&module)) return plain->transform();
  Transform transform;
  if (const auto* positions = dynamic_cast<const PositionWeightedModule*>(&module)) {
    transform.mutable_position_weights()->set_max_length(
        static_cast<int32_t>(positions->max_length()));
  } else if (const auto* decay = dynamic_cast<const TimeDecayModule*>(&module)) {
    transform.mutable_time_decay()->set_ages(decay->ages());
    transform.mutable_time_decay()->set_half_life(decay->half_life());
  } else {
    throw ModuleError(fmt::format("its child of the type {} is not a transform", module.type()));
  }
  return transform;
}

void CheckFeature(const v1::FeatureSpec& spec) {
  const Transform* before = &Transform::default_instance();
  for (const Transform& transform : spec.transforms()) {
    Require(!transform.has_cross(), "a feature cannot hold a Cross");
    Require(transform.has_top_k() ? before->has_position_weights() : !IsTrained(*before),
            "trained weights must come last, and a TopK right after position weights");
    before = &transform;
  }
  const bool is_weighted = IsTrained(*before) || !spec.weights().empty();
  Require(!is_weighted || spec.embedding().pooling() == v1::EmbeddingSpec::SUM,
          "it has weights, but is not pooled by a sum");
  Require(!IsTrained(*before) || spec.weights().empty(), "it has both read and trained weights");
  Require(spec.has_embedding() || spec.separator().empty(), "it is dense, but has a separator");
}

ModuleSerializer FeatureSerializer(bool is_sparse) {
  const auto save = [](const Module& module) {
    return dynamic_cast<const FeatureModule&>(module).Save();
  };
  const auto rebuild = [is_sparse](const ModuleConfig& config, const ModuleChildren& children) {
    v1::FeatureSpec spec;
    spec.add_columns(config.Text("column"));
    LoadSettings(config, kNotFeatureSettings, spec);
    if (is_sparse) LoadSettings(config, kTableFields, *spec.mutable_embedding());
    return std::make_shared<FeatureModule>(std::move(spec), children.All<Module>());
  };
  return {save, rebuild};
}

}  // namespace

FeatureModule::FeatureModule(v1::FeatureSpec spec, const std::vector<ModulePtr>& transforms)
    : Module(spec.has_embedding() ? kSparseFeature : kDenseFeature, Numbered(transforms)),
      spec_(std::move(spec)) {
  spec_.clear_transforms();
  for (const ModulePtr& transform : transforms) {
    *spec_.add_transforms() = TransformOf(*transform);
    if (dynamic_cast<const FeatureProcessor*>(transform.get()) != nullptr) processor_ = transform;
  }
  Require(!column().empty(), "it names no column");
  CheckFeature(spec_);
}

ModuleConfig FeatureModule::Save() const {
  ModuleConfig config;
  config.Set("column", column());
  SaveSettings(spec_, kNotFeatureSettings, config);
  if (is_sparse()) SaveSettings(spec_.embedding(), kTableFields, config);
  return config;
}

PostprocModule::PostprocModule(v1::PostprocSpec spec, const ModulePtr& transform)
    : Module(kType, {{"transform", transform}}), spec_(std::move(spec)) {
  *spec_.mutable_transform() = TransformOf(*transform);
  Require(!IsTrained(spec_.transform()), "trained weights belong to a feature");
  Require(!spec_.inputs().empty(), "it has no inputs");
  Require(!spec_.transform().has_cross() ||
              (spec_.inputs_size() > 1 && spec_.inputs_size() <= kMaxCrossInputs),
          "a Cross takes from 2 to 16 inputs");
}

ModulePtr PostprocModule::Rebuild(const ModuleConfig& config, const ModuleChildren& children) {
  v1::PostprocSpec spec;
  LoadSettings(config, kNotPostprocSettings, spec);
  return std::make_shared<PostprocModule>(std::move(spec), children.Get<Module>("transform"));
}

ModuleConfig PostprocModule::Save() const {
  ModuleConfig config;
  SaveSettings(spec_, kNotPostprocSettings, config);
  return config;
}

ModulePtr NewTransformModule(const Transform& transform) {
  if (transform.has_position_weights()) {
    return std::make_shared<PositionWeightedModule>(transform.position_weights().max_length());
  }
  if (transform.has_time_decay()) {
    return std::make_shared<TimeDecayModule>(transform.time_decay().ages(),
                                             transform.time_decay().half_life());
  }
  return std::make_shared<TransformModule>(
      Transform::descriptor()->FindFieldByNumber(transform.kind_case()), transform);
}

void RegisterFeatureModules(ModuleRegistry& registry) {
  registry.Add(kDenseFeature, FeatureSerializer(/*is_sparse=*/false));
  registry.Add(kSparseFeature, FeatureSerializer(/*is_sparse=*/true));
  registry.Add<PostprocModule>();
  for (int index = 0; index < Transform::descriptor()->field_count(); ++index) {
    const FieldDescriptor* kind = Transform::descriptor()->field(index);
    const bool is_processor = kind->number() == Transform::kPositionWeightsFieldNumber ||
                              kind->number() == Transform::kTimeDecayFieldNumber;
    if (!is_processor) TransformModule::Register(kind, registry);
  }
}

}  // namespace tessera
