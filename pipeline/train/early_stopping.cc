#include "pipeline/train/early_stopping.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "pipeline/metrics/metric_names.h"

namespace tessera {

EarlyStopping::EarlyStopping(const v1::JobSpec& job)
    : data_(job.data()), spec_(job.train().early_stopping()) {
  for (const MetricName& metric : MetricNamesOf(MetricsConfigOf(job))) {
    if (metric.name == spec_.metric() && metric.better == MetricName::Better::kLower) sign_ = -1;
  }
  best_.set_metric(spec_.metric());
}

void EarlyStopping::Resume(const v1::JobSpec& earlier_job, const v1::BestEvaluation& best) {
  const bool was_exported =
      earlier_job.export_().enabled() && earlier_job.train().early_stopping().export_best();
  const bool measured_alike = best.metric() == spec_.metric() &&
                              std::ranges::equal(earlier_job.data().eval(), data_.eval()) &&
                              earlier_job.data().group() == data_.group();
  if (!measured_alike || (exports_best() && !was_exported)) return;
  best_ = best;
  DecideOnStop();
}

bool EarlyStopping::Judge(int64_t step, const std::map<std::string, double>& metrics) {
  const auto watched = metrics.find(spec_.metric());
  if (watched == metrics.end()) {
    throw std::runtime_error(
        fmt::format("train.early_stopping.metric: the held-out data leaves {} undefined, as one "
                    "class alone does an AUC. Watch another metric, or hold out more rows.",
                    spec_.metric()));
  }
  const auto so_far = best_.eval().find(spec_.metric());
  const bool is_best =
      so_far == best_.eval().end() || sign_ * (watched->second - so_far->second) > spec_.min_gain();
  if (is_best) {
    best_.set_step(step);
    best_.clear_eval();
    best_.mutable_eval()->insert(metrics.begin(), metrics.end());
  }
  best_.set_evaluations_since(is_best ? 0 : best_.evaluations_since() + 1);
  DecideOnStop();
  return is_best;
}

void EarlyStopping::DecideOnStop() {
  best_.set_stopped_early(spec_.patience() > 0 && best_.evaluations_since() >= spec_.patience());
}

}  // namespace tessera
