#include "pipeline/metrics/job_metrics.h"

#include <cmath>
#include <stdexcept>

namespace tessera {

JobMetrics::JobMetrics(const MetricsConfig& config, Communicator& host_group)
    : names_(MetricNamesOf(config)) {
  heads_.reserve(config.heads.size());
  for (const MeasuredHead& head : config.heads) {
    heads_.emplace_back(head, config, host_group);
  }
}

void JobMetrics::Add(const ScoredSamples& samples) {
  for (size_t row = 0; row < samples.weights.size(); ++row) {
    HeadSample sample = {.weight = samples.weights[row],
                         .group = samples.groups.empty() ? 0 : samples.groups[row]};
    if (!samples.ranks.empty()) {
      sample.in_batch = {.first = static_cast<int64_t>(samples.ranks[2 * row]),
                         .count = static_cast<int64_t>(samples.ranks[2 * row + 1]) + 1};
      sample.in_batch_loss = samples.losses[row];
    }
    for (size_t head = 0; head < heads_.size(); ++head) {
      sample.output = samples.outputs[row * heads_.size() + head];
      sample.label = samples.labels[row * heads_.size() + head];
      if (!std::isfinite(sample.output)) {
        throw std::runtime_error(
            "the model scores a held-out row as not finite. Lower the learning rates, or scale the "
            "dense features with log1p or standardize.");
      }
      if (sample.weight > 0) heads_[head].Add(sample);
    }
  }
}

MetricValues JobMetrics::Reduce() {
  MetricValues found;
  for (HeadMetrics& head : heads_) {
    found.merge(head.Reduce());
  }
  MetricValues listed;
  for (const MetricName& metric : names_) {
    listed.insert(found.extract(metric.name));
  }
  return listed;
}

}  // namespace tessera
