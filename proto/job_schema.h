#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/job_spec.pb.h"

namespace tessera {

struct TableSchema {
  std::string name;
  int64_t rows = 0;
  int32_t dim = 0;
  v1::EmbeddingSpec::Dtype dtype = v1::EmbeddingSpec::FP32;
  v1::EmbeddingSpec::Sharding sharding = v1::EmbeddingSpec::AUTO;
};

struct SparseFeatureSchema {
  v1::FeatureSpec spec;
  int32_t table = 0;  // Index into JobSchema::tables.
  int32_t entry = 0;  // Index into JobSpec::features.
  // The names of all modules that it depends on, in running order. Trained ones come last, and are
  // named like `history.position_weights`.
  std::vector<std::string> modules;
};

// A job's features and tables, in the one order that readers, planner and model share.
struct JobSchema {
  std::vector<v1::FeatureSpec> dense;  // In the job's order.
  std::vector<TableSchema> tables;     // In the order of their first mention.
  // By table and then in the job's order, which is the order of TorchRec's pooled output.
  std::vector<SparseFeatureSchema> sparse;
  // Whether any feature, dense or sparse, has a module without trained weights.
  bool has_postproc = false;
};

// `job` must be normalized: each feature has one column and names its table.
JobSchema SchemaOf(const v1::JobSpec& job);

// The files of all `vocabulary` transforms, in `postproc` and then in `features`, repeats included.
std::vector<std::string> VocabularyFilesOf(const v1::JobSpec& job);

}  // namespace tessera
