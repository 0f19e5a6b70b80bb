#pragma once

// The `embedding` of a feature. The checks throw SpecError.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "proto/job_spec.pb.h"

namespace tessera {

// Checks a sparse feature whose transforms are normalized, and fills in its defaults. `path` is the
// feature's, and `replicas` the job's.
void NormalizeEmbedding(v1::FeatureSpec& feature, int replicas, const std::string& path);

// Sees to it that the features that share a table agree on what it is.
class TableRegistry {
 public:
  // `embedding` is normalized, and must outlive this. `feature` is its feature's path.
  void Add(const std::string& column, const v1::EmbeddingSpec& embedding,
           const std::string& feature);

 private:
  struct Table {
    const v1::EmbeddingSpec* embedding;
    std::string feature;  // The path of the first feature that names it.
  };

  std::map<std::string, Table> tables_;
  std::set<std::pair<std::string, std::string>> uses_;  // Table and column.
  int64_t elements_ = 0;
};

}  // namespace tessera
