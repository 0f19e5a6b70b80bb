#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/metrics/binary_metrics.h"
#include "pipeline/metrics/grouped_metrics.h"
#include "pipeline/metrics/metric_names.h"
#include "pipeline/metrics/tied_ranks.h"
#include "pipeline/metrics/weighted_means.h"

namespace tessera {

// One head's part of a sample that weighs more than 0.
struct HeadSample {
  float output = 0;
  float label = 0;
  float weight = 0;
  uint64_t group = 0;
  TiedRanks in_batch;  // Of two towers' own item.
  float in_batch_loss = 0;
};

// The metrics that fit one head's kind of output.
class HeadMetrics {
 public:
  HeadMetrics(const MeasuredHead& head, const MetricsConfig& config, Communicator& host_group);

  void Add(const HeadSample& sample);

  // Every rank calls it once, and gets the same. It may hold more than MetricNamesOf lists.
  MetricValues Reduce();

 private:
  MeasuredHead head_;
  std::vector<int32_t> top_k_;
  Communicator& ranks_;
  // A value's squared error, or a similarity's loss and then its recall and NDCG at each K.
  WeightedMeans means_;
  std::optional<BinaryMetrics> binary_;
  std::optional<GroupedMetrics> grouped_;
};

}  // namespace tessera
