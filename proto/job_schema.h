#pragma once

#include <cstdint>
#include <optional>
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
  std::optional<v1::EmbeddingSpec::Keyed> keyed;
  v1::OptimizerSpec optimizer;  // Its own, or else the job's.
};

struct SparseFeatureSchema {
  v1::FeatureSpec spec;
  int32_t table = 0;  // Index into JobSchema::tables.
  int32_t entry = 0;  // Index into JobSpec::features.
  // The names of all modules that it depends on, in running order. Trained ones come last, and are
  // named like `history.position_weights`.
  std::vector<std::string> modules;
  // Above 0 it is a sequence, with at most so many ids.
  int32_t max_length = 0;
};

// One output of the model.
struct HeadSchema {
  std::string name;   // Empty for a preset's only head.
  std::string label;  // Its column. Only two towers may have none, and then every label is 1.
  std::optional<double> threshold;
  v1::HeadSpec::Loss loss = v1::HeadSpec::LOGISTIC;
  double weight = 1;
};

// A job's features and tables, in the one order that readers, planner and model share.
struct JobSchema {
  std::vector<v1::FeatureSpec> dense;  // In the job's order.
  std::vector<TableSchema> tables;     // In the order of their first mention.
  // By table and then in the job's order, which is the order of TorchRec's pooled output.
  std::vector<SparseFeatureSchema> sparse;
  std::vector<HeadSchema> heads;  // At least one.
  // Whether any feature, dense or sparse, has a module without trained weights.
  bool has_postproc = false;
};

// `job` must be normalized: each feature has one column and names its table.
JobSchema SchemaOf(const v1::JobSpec& job);

// JobSchema::heads. A job need not be normalized for this, since defaults are filled in here.
std::vector<HeadSchema> HeadsOf(const v1::JobSpec& job);

// The most ids in a sequence, by the feature's own `truncate`. 0 if it is pooled, or has none.
int32_t SequenceLengthOf(const v1::FeatureSpec& feature);

// Whether the job has data to evaluate on: `data.eval`, or the held-out side of `data.split`.
bool HasEvalData(const v1::JobSpec& job);

// The files of all `vocabulary` transforms, in `postproc` and then in `features`, repeats included.
std::vector<std::string> VocabularyFilesOf(const v1::JobSpec& job);

}  // namespace tessera
