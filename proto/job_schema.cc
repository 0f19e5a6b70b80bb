#include "proto/job_schema.h"

#include <algorithm>
#include <unordered_map>

namespace tessera {

JobSchema SchemaOf(const v1::JobSpec& job) {
  JobSchema schema;
  std::unordered_map<std::string, int32_t> table_indices;
  for (const v1::FeatureSpec& feature : job.features()) {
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
    schema.sparse.push_back({.spec = feature, .table = entry->second});
  }
  std::ranges::stable_sort(schema.sparse, {}, &SparseFeatureSchema::table);
  return schema;
}

}  // namespace tessera
