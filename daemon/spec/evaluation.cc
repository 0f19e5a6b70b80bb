// When a job evaluates, what it measures, and what it does about the result.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/names.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "pipeline/metrics/metric_names.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

constexpr int kDefaultTopK = 10;
constexpr int64_t kLargestTopK = 1'000'000;
constexpr size_t kMostTopKs = 16;
constexpr int kDefaultPatience = 3;
constexpr int64_t kMaxPatience = 1'000'000;
constexpr double kLargestGain = 1e30;

void RequireEvalData(const v1::JobSpec& job, const char* field) {
  if (HasEvalData(job)) return;
  throw SpecError(
      field, "there is no data to evaluate on. Add data.eval or data.split, or remove this field.");
}

void NormalizeTopK(v1::JobSpec& job) {
  auto& top_k = *job.mutable_train()->mutable_top_k();
  if (job.data().group().empty() && !job.model().has_two_tower()) {
    if (top_k.empty()) return;
    throw SpecError("train.top_k",
                    "nothing says among which samples to rank. Add data.group, such as the user's "
                    "column, or remove this field.");
  }
  if (top_k.empty()) top_k.Add(kDefaultTopK);
  for (int index = 0; index < top_k.size(); ++index) {
    CheckCount(ElementPath("train.top_k", index), top_k[index], 1, kLargestTopK);
  }
  const std::set<int32_t> distinct(top_k.begin(), top_k.end());
  if (distinct.size() > kMostTopKs) {
    throw SpecError("train.top_k", fmt::format("it lists {} numbers. Use at most {}.",
                                               distinct.size(), kMostTopKs));
  }
  top_k.Assign(distinct.begin(), distinct.end());
}

void CheckWatchable(const std::string& metric, const MetricsConfig& config) {
  std::vector<std::string> watchable;
  bool lacks_direction = false;
  for (const MetricName& known : MetricNamesOf(config)) {
    if (known.better != MetricName::Better::kNeither) {
      watchable.push_back(known.name);
    } else if (known.name == metric) {
      lacks_direction = true;
    }
  }
  if (std::ranges::count(watchable, metric) > 0) return;
  const std::string cause = lacks_direction
                                ? fmt::format("neither more nor less {} is always better.", metric)
                                : fmt::format(R"(this job has no metric "{}". Did you mean "{}"?)",
                                              metric, NearestName(metric, watchable));
  throw SpecError("train.early_stopping.metric",
                  fmt::format("{} Watch one of {}{}.", cause, fmt::join(watchable, ", "),
                              config.has_groups ? "" : "; grouped metrics need data.group"));
}

void NormalizeEarlyStopping(v1::JobSpec& job) {
  RequireEvalData(job, "train.early_stopping");
  if (job.train().eval_every_steps() == 0) {
    throw SpecError("train.early_stopping",
                    "the job evaluates only at its end, so there is nothing to compare. Add "
                    "train.eval_every_steps.");
  }
  const MetricsConfig config = MetricsConfigOf(job);
  v1::TrainSpec::EarlyStopping& stopping = *job.mutable_train()->mutable_early_stopping();
  if (stopping.metric().empty()) stopping.set_metric(DefaultMetricOf(config));
  CheckWatchable(stopping.metric(), config);
  if (!stopping.has_patience()) stopping.set_patience(kDefaultPatience);
  CheckCount("train.early_stopping.patience", stopping.patience(), 0, kMaxPatience);
  CheckNumber("train.early_stopping.min_gain", stopping.min_gain(), 0, kLargestGain);
  if (!stopping.has_export_best()) stopping.set_export_best(true);
}

}  // namespace

void NormalizeEvaluation(v1::JobSpec& job) {
  CheckCount("train.eval_every_steps", job.train().eval_every_steps(), 0, kMaxSteps);
  if (job.train().eval_every_steps() > 0) RequireEvalData(job, "train.eval_every_steps");
  NormalizeTopK(job);
  if (job.train().has_early_stopping()) NormalizeEarlyStopping(job);
}

}  // namespace tessera
