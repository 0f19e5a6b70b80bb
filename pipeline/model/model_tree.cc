#include "pipeline/model/model_tree.h"

#include <fmt/format.h>

#include <array>
#include <map>
#include <utility>

#include "pipeline/model/blocks/blocks.h"
#include "pipeline/model/dlrm.h"
#include "pipeline/model/exported/exported_module.h"
#include "pipeline/model/feature_modules.h"
#include "pipeline/model/graph/basic_blocks.h"
#include "pipeline/model/graph/graph.h"
#include "pipeline/model/graph/two_tower.h"
#include "proto/job_schema.h"
#include "proto/module_tree.pb.h"
#include "proto/postproc_graph.h"
#include "serializer/module_tree.h"

namespace tessera {
namespace {

using Features = std::vector<std::shared_ptr<const FeatureModule>>;

// The sparse ones, with the tables in the order of their first mention.
std::vector<Features> ByTable(const Features& features) {
  std::vector<Features> groups;
  std::map<std::string_view, size_t> indices;
  for (const auto& feature : features) {
    if (!feature->is_sparse()) continue;
    const auto [entry, is_new] = indices.try_emplace(feature->table(), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(feature);
  }
  return groups;
}

void CheckFeaturesFit(const Architecture& model, const Features& features) {
  const std::vector<EmbeddingBagConfig>& tables = model.embeddings().tables();
  const std::vector<Features> groups = ByTable(features);
  if (groups.size() != tables.size()) {
    throw ModuleError(fmt::format("its features use {} tables, but the model has {}", groups.size(),
                                  tables.size()));
  }
  int64_t dense = std::ssize(features);
  std::vector<NamedModule> processors;
  for (size_t index = 0; index < tables.size(); ++index) {
    std::vector<std::string> columns;
    std::map<std::string, int64_t> max_lengths;
    for (const auto& feature : groups[index]) {
      columns.push_back(feature->column());
      if (feature->spec().embedding().pooling() == v1::EmbeddingSpec::NONE) {
        max_lengths[feature->column()] = SequenceLengthOf(feature->spec());
      }
      if (feature->processor()) processors.push_back({feature->column(), feature->processor()});
    }
    dense -= std::ssize(columns);
    const EmbeddingBagConfig& table = tables[index];
    if (groups[index].front()->table() != table.name || columns != table.feature_names ||
        max_lengths != table.max_lengths) {
      throw ModuleError(fmt::format("its features are not those of table {:?}", table.name));
    }
  }
  if (processors != model.embeddings().processors()) {
    throw ModuleError("its features' trained weights are not the model's feature processors");
  }
  if (dense != model.dense_features()) {
    throw ModuleError(fmt::format("it has {} dense features, but the model takes {}", dense,
                                  model.dense_features()));
  }
}

void CheckGraph(const v1::JobSpec& inputs) {
  try {
    PostprocGraph graph = ResolvePostproc(inputs);
    AssignTypes(inputs, graph);
  } catch (const PostprocError& error) {
    throw ModuleError(fmt::format("{}: {}", error.field(), error.what()));
  }
}

void SetTable(const EmbeddingBagConfig& table, v1::EmbeddingSpec& embedding) {
  using Spec = v1::EmbeddingSpec;
  constexpr std::array kDtypes = {Spec::FP32, Spec::FP16, Spec::BF16};
  embedding.set_rows(table.rows);
  embedding.set_dim(static_cast<int32_t>(table.dim));
  embedding.set_dtype(kDtypes[static_cast<size_t>(table.dtype)]);
  embedding.set_sharding(Spec::AUTO);
  if (!table.keyed) return;
  embedding.mutable_keyed()->set_admit_after(table.keyed->admit_after);
  embedding.mutable_keyed()->set_evict(table.keyed->evict);
}

// A column may be read by several dense features, which are then told apart by their order.
ColumnLabels DenseLabels(const Features& features) {
  ColumnLabels labels;
  std::map<std::string_view, int> uses;
  for (const auto& feature : features) {
    if (feature->is_sparse()) continue;
    const int use = ++uses[feature->column()];
    labels.push_back({fmt::format("dense {:?}", feature->column())});
    if (use > 1) labels.back().label += fmt::format(" #{}", use);
  }
  return labels;
}

ColumnLabels PooledLabels(const PooledEmbeddings& embeddings) {
  ColumnLabels labels;
  for (const EmbeddingBagConfig& table : embeddings.tables()) {
    for (const std::string& feature : table.feature_names) {
      labels.push_back({fmt::format("sparse {:?} of {:?}", feature, table.name), table.dim});
    }
  }
  return labels;
}

ModuleRegistry NewModelRegistry() {
  ModuleRegistry registry;
  registry.Add<ModelTree>();
  registry.Add<ModuleDict>();
  RegisterFeatureModules(registry);
  RegisterEmbeddingModules(registry);
  RegisterLinear(registry);
  RegisterSequential(registry);
  RegisterDotInteraction(registry);
  RegisterCrossNetwork(registry);
  RegisterFmInteraction(registry);
  RegisterDlrm(registry);
  RegisterBasicBlocks(registry);
  RegisterBlockModules(registry);
  RegisterGraph(registry);
  RegisterTwoTower(registry);
  RegisterExportedModules(registry);
  return registry;
}

}  // namespace

// The model comes first, so that a feature processor's first place is among the embeddings.
ModelTree::ModelTree(std::shared_ptr<const Architecture> model,
                     std::shared_ptr<const ModuleDict> features,
                     std::shared_ptr<const ModuleDict> postproc)
    : Module(kType, {{"model", model}, {"features", features}, {"postproc", postproc}}),
      model_(std::move(model)),
      features_(std::move(features)),
      postproc_(std::move(postproc)) {
  CheckFeaturesFit(*model_, features_->All<FeatureModule>());
}

ModulePtr ModelTree::Rebuild(const ModuleConfig& /*config*/, const ModuleChildren& children) {
  auto tree = std::make_shared<const ModelTree>(children.Get<Architecture>("model"),
                                                children.Get<ModuleDict>("features"),
                                                children.Get<ModuleDict>("postproc"));
  CheckGraph(tree->Inputs());
  TensorsOf(*tree);  // Refuses keys that clash.
  return tree;
}

v1::JobSpec ModelTree::Inputs() const {
  std::map<std::string_view, const EmbeddingBagConfig*> tables;
  for (const EmbeddingBagConfig& table : model_->embeddings().tables()) {
    tables[table.name] = &table;
  }
  v1::JobSpec job;
  for (const auto& feature : features_->All<FeatureModule>()) {
    v1::FeatureSpec& spec = *job.add_features();
    spec = feature->spec();
    if (feature->is_sparse()) SetTable(*tables.at(feature->table()), *spec.mutable_embedding());
  }
  for (const auto& module : postproc_->All<PostprocModule>()) {
    const std::string& name = postproc_->children()[job.postproc_size()].name;
    v1::PostprocSpec& spec = *job.add_postproc();
    spec = module->spec();
    spec.set_name(name);
  }
  return job;
}

std::vector<LabelledParameter> ModelTree::LabelledParameters() const {
  AxisLabels axes;
  model_->Label(DenseLabels(features_->All<FeatureModule>()), PooledLabels(model_->embeddings()),
                axes);
  const ParameterLayout layout(*model_);
  std::vector<LabelledParameter> labelled;
  labelled.reserve(layout.list().size());
  for (const Parameter& parameter : layout.list()) {
    labelled.push_back(
        {parameter.name, parameter.shape, std::vector<ColumnLabels>(parameter.shape.size())});
  }
  for (auto& [owner, labels] : axes) {
    labelled[&layout.Of(*owner.first, owner.second) - layout.list().data()].axes =
        std::move(labels);
  }
  return labelled;
}

const ModuleRegistry& ModelRegistry() {
  static const ModuleRegistry kRegistry = NewModelRegistry();
  return kRegistry;
}

v1::ModuleTree SerializeModel(const ModelTree& model) {
  return SerializeModules(model, ModelRegistry());
}

std::shared_ptr<const ModelTree> RebuildModel(const v1::ModuleTree& tree) {
  try {
    const ModulePtr root = RebuildModules(tree, ModelRegistry());
    if (auto model = std::dynamic_pointer_cast<const ModelTree>(root)) return model;
    throw ModuleError(fmt::format("the root module is a {}, and not a whole model", root->type()));
  } catch (const ModuleError& error) {
    const std::string_view cause = error.what();
    throw ModuleError(
        fmt::format("{}{} The model's description is damaged, or needs a newer Tessera.", cause,
                    cause.ends_with('.') ? "" : "."));
  }
}

}  // namespace tessera
