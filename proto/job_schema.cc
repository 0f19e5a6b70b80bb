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

}  // namespace

JobSchema SchemaOf(const v1::JobSpec& job) {
  const PostprocGraph graph = ResolvePostproc(job);
  std::vector<std::vector<std::string>> modules = ModuleNames(job, graph);
  JobSchema schema = {.has_postproc = !graph.modules.empty()};
  std::unordered_map<std::string, int32_t> table_indices;
  for (int index = 0; index < job.features_size(); ++index) {
    const v1::FeatureSpec& feature = job.features(index);
    if (!feature.has_embedding()) {
      schema.dense.push_back(feature);
      continue;
    }
    const v1::EmbeddingSpec& embedding = feature.embedding();
    const auto [entry, is_new] = table_indices.try_emplace(embedding.table(), schema.tables.size());
    if (is_new) {
      schema.tables.push_back({.name = embedding.table(),
                               .rows = embedding.rows(),
                               .dim = embedding.dim(),
                               .dtype = embedding.dtype(),
                               .sharding = embedding.sharding()});
    }
    schema.sparse.push_back({.spec = feature,
                             .table = entry->second,
                             .entry = index,
                             .modules = std::move(modules[index])});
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
