#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/metrics/metric_names.h"
#include "pipeline/metrics/weighted_means.h"

namespace tessera {

// One head's AUC, recall@K and NDCG@K within groups, whose samples may lie on any ranks.
//
// A rank keeps its own samples. In the end a hash of each group names the rank that measures it,
// and the round in which its samples go there. So every rank does an equal part, and holds the
// copies of only one round at a time.
class GroupedMetrics {
 public:
  GroupedMetrics(const MeasuredHead& head, std::vector<int32_t> top_k, Communicator& host_group);

  // `weight` is above 0. A label below 0 counts as 0.
  void Add(uint64_t group, float score, float label, float weight);

  // Every rank calls it once, and gets the same.
  MetricValues Reduce();

 private:
  struct Sample {
    uint64_t group = 0;
    float score = 0;
    float label = 0;
    double weight = 0;
  };

  // The samples of a group that have one score.
  struct Tie {
    int64_t count = 0;
    double labels = 0;
    double positive = 0;  // Weighted, as is the next.
    double negative = 0;
  };

  std::vector<Sample> Collect(int round);
  // `samples` are one group's, by falling score.
  void Measure(std::span<const Sample> samples);
  void MeasureAuc();
  void MeasureTop(std::span<const Sample> samples);

  std::vector<int32_t> top_k_;
  Communicator& ranks_;
  std::vector<std::vector<Sample>> parcels_;  // By round, and then by the rank that they go to.
  WeightedMeans means_;
  // Of the group being measured.
  std::vector<Tie> ties_;
  std::vector<float> best_labels_;
};

}  // namespace tessera
