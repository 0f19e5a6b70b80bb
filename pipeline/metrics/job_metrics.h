#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pipeline/comm/communicator.h"
#include "pipeline/metrics/head_metrics.h"
#include "pipeline/metrics/metric_names.h"

namespace tessera {

// Some of one rank's samples with the model's outputs, in the host's memory.
struct ScoredSamples {
  std::span<const float> outputs;    // [samples, heads]
  std::span<const float> labels;     // [samples, heads]
  std::span<const float> weights;    // [samples]
  std::span<const uint64_t> groups;  // [samples], if the job has groups.
  // [samples, 2] for two towers: how many of the batch's other items score higher than the sample's
  // own, and how many the same.
  std::span<const float> ranks;
  std::span<const float> losses;  // [samples] along with `ranks`: the cross-entropy among them.
};

// One evaluation's metrics, over the samples of all ranks. docs/metrics.md defines them.
class JobMetrics {
 public:
  JobMetrics(const MetricsConfig& config, Communicator& host_group);

  // Throws if an output is not finite.
  void Add(const ScoredSamples& samples);

  // Every rank calls it once, and gets the same: those of MetricNamesOf that the samples define.
  MetricValues Reduce();

 private:
  std::vector<MetricName> names_;
  std::vector<HeadMetrics> heads_;
};

}  // namespace tessera
