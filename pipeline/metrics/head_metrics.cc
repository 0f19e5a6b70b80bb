#include "pipeline/metrics/head_metrics.h"

#include <cmath>
#include <string>

namespace tessera {
namespace {

using enum MeasuredHead::Output;

std::vector<std::string> MeanNames(const MeasuredHead& head, const std::vector<int32_t>& top_k) {
  if (head.output == kLogit) return {};
  if (head.output == kValue) return {head.prefix + "rmse"};
  std::vector<std::string> names = {head.prefix + "softmax_loss"};
  for (const int32_t k : top_k) {
    names.push_back(NameAtK(head.prefix + "recall", k));
    names.push_back(NameAtK(head.prefix + "ndcg", k));
  }
  return names;
}

}  // namespace

HeadMetrics::HeadMetrics(const MeasuredHead& head, const MetricsConfig& config,
                         Communicator& host_group)
    : head_(head), top_k_(config.top_k), ranks_(host_group), means_(MeanNames(head, top_k_)) {
  if (!head.has_label) return;
  if (head.output != kValue) binary_.emplace();
  if (config.has_groups) grouped_.emplace(head, top_k_, host_group);
}

void HeadMetrics::Add(const HeadSample& sample) {
  if (binary_) binary_->Add(sample.output, sample.label, sample.weight);
  if (grouped_) grouped_->Add(sample.group, sample.output, sample.label, sample.weight);
  if (head_.output == kValue) {
    const double error = static_cast<double>(sample.output) - sample.label;
    means_.Add(0, error * error, sample.weight);
  } else if (head_.output == kSimilarity) {
    // A query is only to find an item as far as its label says so.
    const double weight = static_cast<double>(sample.weight) * sample.label;
    size_t mean = 0;
    means_.Add(mean++, sample.in_batch_loss, weight);
    for (const int32_t k : top_k_) {
      means_.Add(mean++, sample.in_batch.ShareWithin(k), weight);
      means_.Add(mean++, sample.in_batch.DiscountWithin(k), weight);
    }
  }
}

MetricValues HeadMetrics::Reduce() {
  MetricValues values = means_.Reduce(ranks_);
  if (const auto mean_square = values.find(head_.prefix + "rmse"); mean_square != values.end()) {
    mean_square->second = std::sqrt(mean_square->second);
  }
  if (binary_) {
    for (const auto& [name, value] : binary_->Reduce(ranks_)) {
      values[head_.prefix + name] = value;
    }
  }
  if (grouped_) values.merge(grouped_->Reduce());
  return values;
}

}  // namespace tessera
