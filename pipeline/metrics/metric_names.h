#pragma once

// Which metrics a job's evaluations give, and what they are called.

#include <cstdint>
#include <string>
#include <vector>

namespace tessera {

namespace v1 {
class JobSpec;
}  // namespace v1

struct MeasuredHead {
  enum class Output { kLogit, kValue, kSimilarity };

  std::string prefix;  // `NAME/`, or nothing for an only head.
  Output output = Output::kLogit;
  bool has_label = true;  // Two towers may have none.
};

struct MetricsConfig {
  std::vector<MeasuredHead> heads;
  bool has_groups = false;
  std::vector<int32_t> top_k;
};

// `job` has its `train.top_k` filled in.
MetricsConfig MetricsConfigOf(const v1::JobSpec& job);

struct MetricName {
  enum class Better { kHigher, kLower, kNeither };

  std::string name;
  Better better = Better::kHigher;
};

// All that an evaluation can give. It leaves out those that its data leaves undefined.
std::vector<MetricName> MetricNamesOf(const MetricsConfig& config);

// The one to watch if the job names none: the first head's log_loss, rmse or, for two towers, ndcg
// at the smallest K.
std::string DefaultMetricOf(const MetricsConfig& config);

// As in `ndcg@10`.
std::string NameAtK(const std::string& metric, int32_t k);

// What precedes the names of a head's recall and NDCG within groups. Two towers' plain names belong
// to their ranks within the batch.
std::string GroupedPrefixOf(const MeasuredHead& head);

}  // namespace tessera
