#include "proto/job_schema.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "proto/postproc_graph.h"

namespace tessera {
namespace {

// For each entry of `features`.
std::vector<std::vector<std::string>> ModuleNames(const v1::JobSpec& job,
                                                  const PostprocGraph& graph) {
  std::vector<std::vector<std::string>> names(job.features_size());
  for (const PostprocGraph::Feature& feature : graph.features) {
    for (const int module : graph.ModulesOf(feature)) {
      names[feature.entry].push_back(graph.modules[module].name);
    }
    for (const v1::Transform& transform : job.features(feature.entry).transforms()) {
      if (!IsTrained(transform)) continue;
      names[feature.entry].push_back(feature.name + "." + KindName(transform));
    }
  }
  return names;
}

TableSchema TableOf(const v1::EmbeddingSpec& embedding, const v1::OptimizerSpec& job_optimizer) {
  TableSchema table = {
      .name = embedding.table(),
      .rows = embedding.rows(),
      .dim = embedding.dim(),
      .dtype = embedding.dtype(),
      .sharding = embedding.sharding(),
      .optimizer = embedding.has_optimizer() ? embedding.optimizer() : job_optimizer};
  if (embedding.has_keyed()) table.keyed = embedding.keyed();
  return table;
}

HeadSchema HeadOf(const v1::HeadSpec& spec, const v1::DataSpec& data) {
  HeadSchema head = {.name = spec.name(), .label = spec.label()};
  if (spec.label().empty()) {
    head.label = data.label();
    if (data.has_label_threshold()) head.threshold = data.label_threshold();
  }
  if (spec.has_threshold()) head.threshold = spec.threshold();
  if (spec.loss() != v1::HeadSpec::LOSS_UNSPECIFIED) head.loss = spec.loss();
  if (spec.has_weight()) head.weight = spec.weight();
  return head;
}

}  // namespace

std::vector<HeadSchema> HeadsOf(const v1::JobSpec& job) {
  const v1::ModelSpec& model = job.model();
  const auto& listed = model.has_graph() ? model.graph().heads() : model.exported().heads();
  if (listed.empty()) return {HeadOf(v1::HeadSpec(), job.data())};
  std::vector<HeadSchema> heads;
  for (const v1::HeadSpec& spec : listed) {
    HeadSchema& head = heads.emplace_back(HeadOf(spec, job.data()));
    if (head.name.empty()) head.name = head.label;
  }
  return heads;
}

int32_t SequenceLengthOf(const v1::FeatureSpec& feature) {
  if (feature.embedding().pooling() != v1::EmbeddingSpec::NONE) return 0;
  std::optional<int64_t> least;
  for (const v1::Transform& transform : feature.transforms()) {
    if (!transform.has_truncate()) continue;
    const int64_t length = transform.truncate().max_length();
    least = std::min(length, least.value_or(length));
  }
  return static_cast<int32_t>(least.value_or(0));
}

bool HasEvalData(const v1::JobSpec& job) {
  return !job.data().eval().empty() || job.data().has_split();
}

JobSchema SchemaOf(const v1::JobSpec& job) {
  const PostprocGraph graph = ResolvePostproc(job);
  std::vector<std::vector<std::string>> modules = ModuleNames(job, graph);
  JobSchema schema = {.heads = HeadsOf(job), .has_postproc = !graph.modules.empty()};
  std::unordered_map<std::string, int32_t> table_indices;
  for (int index = 0; index < job.features_size(); ++index) {
    const v1::FeatureSpec& feature = job.features(index);
    if (!feature.has_embedding()) {
      schema.dense.push_back(feature);
      continue;
    }
    const v1::EmbeddingSpec& embedding = feature.embedding();
    const auto [entry, is_new] = table_indices.try_emplace(embedding.table(), schema.tables.size());
    if (is_new) schema.tables.push_back(TableOf(embedding, job.optimizer().sparse()));
    schema.sparse.push_back({.spec = feature,
                             .table = entry->second,
                             .entry = index,
                             .modules = std::move(modules[index]),
                             .max_length = SequenceLengthOf(feature)});
  }
  std::ranges::stable_sort(schema.sparse, {}, &SparseFeatureSchema::table);
  return schema;
}

std::vector<std::string> VocabularyFilesOf(const v1::JobSpec& job) {
  std::vector<std::string> files;
  const auto add = [&files](const v1::Transform& transform) {
    if (transform.has_vocabulary()) files.push_back(transform.vocabulary().file());
  };
  for (const v1::PostprocSpec& module : job.postproc()) {
    add(module.transform());
  }
  for (const v1::FeatureSpec& feature : job.features()) {
    for (const v1::Transform& transform : feature.transforms()) {
      add(transform);
    }
  }
  return files;
}

}  // namespace tessera
