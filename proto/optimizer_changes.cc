#include "proto/optimizer_changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FieldDescriptor* KindOf(const v1::OptimizerSpec& optimizer) {
  return v1::OptimizerSpec::descriptor()->FindFieldByNumber(optimizer.kind_case());
}

std::string KindName(const v1::OptimizerSpec& optimizer) {
  const FieldDescriptor* kind = KindOf(optimizer);
  return kind == nullptr ? "absent" : std::string(kind->name());
}

// Null where a table has the job's.
std::map<std::string, const v1::OptimizerSpec*> OwnOptimizersByTable(const v1::JobSpec& job) {
  std::map<std::string, const v1::OptimizerSpec*> optimizers;
  for (const v1::FeatureSpec& feature : job.features()) {
    if (!feature.has_embedding()) continue;
    const v1::EmbeddingSpec& embedding = feature.embedding();
    optimizers.emplace(embedding.table(),
                       embedding.has_optimizer() ? &embedding.optimizer() : nullptr);
  }
  return optimizers;
}

const v1::LrSchedule& ScheduleOf(const v1::OptimizerSpec& optimizer, const v1::JobSpec& job) {
  const FieldDescriptor* kind = KindOf(optimizer);
  if (kind == nullptr) return job.optimizer().schedule();
  const Message& settings = v1::OptimizerSpec::GetReflection()->GetMessage(optimizer, kind);
  const FieldDescriptor* own = settings.GetDescriptor()->FindFieldByName("schedule");
  if (!settings.GetReflection()->HasField(settings, own)) return job.optimizer().schedule();
  return static_cast<const v1::LrSchedule&>(settings.GetReflection()->GetMessage(settings, own));
}

bool DecaysUntilLastStep(const v1::JobSpec& job) {
  const auto is_open_ended = [&job](const v1::OptimizerSpec& optimizer) {
    const v1::LrSchedule& schedule = ScheduleOf(optimizer, job);
    const v1::LrSchedule::Decay decay = schedule.decay();
    const bool has_end = decay == v1::LrSchedule::LINEAR || decay == v1::LrSchedule::COSINE ||
                         decay == v1::LrSchedule::EXPONENTIAL;
    return has_end && !schedule.has_decay_end();
  };
  return is_open_ended(job.optimizer().dense()) ||
         std::ranges::any_of(OwnOptimizersByTable(job), [&](const auto& table) {
           return is_open_ended(table.second ? *table.second : job.optimizer().sparse());
         });
}

}  // namespace

std::vector<OptimizerChange> OptimizerChangesBetween(const v1::JobSpec& saved,
                                                     const v1::JobSpec& job) {
  std::vector<OptimizerChange> changes;
  const auto compare = [&changes](const std::string& subject, const v1::OptimizerSpec& then,
                                  const v1::OptimizerSpec& now) {
    if (then.kind_case() == now.kind_case()) return;
    if (std::ranges::count(changes, subject, &OptimizerChange::subject) > 0) return;
    changes.push_back({subject, KindName(then), KindName(now)});
  };
  const auto saved_tables = OwnOptimizersByTable(saved);
  for (const auto& [table, own] : OwnOptimizersByTable(job)) {
    const auto found = saved_tables.find(table);
    if (found == saved_tables.end()) continue;
    const v1::OptimizerSpec* saved_own = found->second;
    const bool has_own = own != nullptr || saved_own != nullptr;
    compare(has_own ? fmt::format("the optimizer of table \"{}\"", table) : "optimizer.sparse",
            saved_own ? *saved_own : saved.optimizer().sparse(),
            own ? *own : job.optimizer().sparse());
  }
  compare("optimizer.dense", saved.optimizer().dense(), job.optimizer().dense());
  return changes;
}

std::string WhyScheduleCannotResume(const v1::JobSpec& saved, const v1::JobSpec& job) {
  const bool is_as_long = saved.train().epochs() == job.train().epochs() &&
                          saved.train().max_steps() == job.train().max_steps();
  if (is_as_long || !DecaysUntilLastStep(saved) || !DecaysUntilLastStep(job)) return "";
  return "train.epochs or train.max_steps has changed, and the learning rate decays until the "
         "job's last step, so it would jump. Give the schedule a decay_end: the old last step "
         "keeps the curve, and the new one stretches it.";
}

}  // namespace tessera
