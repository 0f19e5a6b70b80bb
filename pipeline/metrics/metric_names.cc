#include "pipeline/metrics/metric_names.h"

#include "proto/job_schema.h"

namespace tessera {
namespace {

using enum MeasuredHead::Output;
using enum MetricName::Better;

void AddAtEachK(const std::string& metric, const MetricsConfig& config,
                std::vector<MetricName>& names) {
  for (const int32_t k : config.top_k) {
    names.push_back({NameAtK(metric, k), kHigher});
  }
}

void AddNamesOf(const MeasuredHead& head, const MetricsConfig& config,
                std::vector<MetricName>& names) {
  if (head.output == kValue) {
    names.push_back({head.prefix + "rmse", kLower});
  } else if (head.has_label) {
    names.push_back({head.prefix + "auc", kHigher});
  }
  if (head.output == kLogit) {
    names.push_back({head.prefix + "log_loss", kLower});
    names.push_back({head.prefix + "normalized_entropy", kLower});
    names.push_back({head.prefix + "calibration", kNeither});
  } else if (head.output == kSimilarity) {
    names.push_back({head.prefix + "softmax_loss", kLower});
    AddAtEachK(head.prefix + "recall", config, names);
    AddAtEachK(head.prefix + "ndcg", config, names);
  }
  if (!config.has_groups || !head.has_label) return;
  if (head.output != kValue) {
    names.push_back({head.prefix + "grouped_auc", kHigher});
    AddAtEachK(GroupedPrefixOf(head) + "recall", config, names);
  }
  AddAtEachK(GroupedPrefixOf(head) + "ndcg", config, names);
}

}  // namespace

MetricsConfig MetricsConfigOf(const v1::JobSpec& job) {
  MetricsConfig config = {.has_groups = !job.data().group().empty()};
  config.top_k.assign(job.train().top_k().begin(), job.train().top_k().end());
  const std::vector<HeadSchema> heads = HeadsOf(job);
  for (const HeadSchema& head : heads) {
    const MeasuredHead::Output output = head.loss == v1::HeadSpec::SQUARED_ERROR ? kValue : kLogit;
    config.heads.push_back({.prefix = heads.size() > 1 ? head.name + "/" : "",
                            .output = job.model().has_two_tower() ? kSimilarity : output,
                            .has_label = !head.label.empty()});
  }
  return config;
}

std::vector<MetricName> MetricNamesOf(const MetricsConfig& config) {
  std::vector<MetricName> names;
  for (const MeasuredHead& head : config.heads) {
    AddNamesOf(head, config, names);
  }
  return names;
}

std::string DefaultMetricOf(const MetricsConfig& config) {
  const MeasuredHead& head = config.heads.at(0);
  if (head.output == kSimilarity) return NameAtK(head.prefix + "ndcg", config.top_k.at(0));
  return head.prefix + (head.output == kValue ? "rmse" : "log_loss");
}

std::string NameAtK(const std::string& metric, int32_t k) {
  return metric + "@" + std::to_string(k);
}

std::string GroupedPrefixOf(const MeasuredHead& head) {
  return head.prefix + (head.output == kSimilarity ? "grouped_" : "");
}

}  // namespace tessera
