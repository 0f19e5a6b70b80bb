#include "daemon/coordinator/planning.h"

#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>

#include "daemon/planner/planner.h"

namespace tessera {
namespace {

v1::JobSpec WithInterval(v1::JobSpec spec, int64_t interval) {
  spec.mutable_parallel()->set_sync_interval_batches(interval);
  return spec;
}

std::optional<v1::PlanReport> KeepEarlierPlan(const PlanJob& task, const v1::JobSpec& spec) {
  if (!task.bulk.plan) return std::nullopt;
  const v1::Plan& earlier = task.bulk.plan->stored.report().plan();
  const std::vector<int>& hosts = task.hardware.workers_per_host;
  if (earlier.world_size() != std::accumulate(hosts.begin(), hosts.end(), 0)) return std::nullopt;
  try {
    v1::PlanReport report = MakePlanLike(earlier, spec, *task.data, task.hardware);
    if (report.refusal().empty()) return report;
    return std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // It came from a checkpoint, and is for other tables.
  }
}

Hardware PlannedHardware(const stored::Plan& plan) {
  const v1::Forecast& forecast = plan.report().forecast();
  const v1::AssumedHardware& assumed = forecast.hardware();
  Hardware hardware{
      .gpus = assumed.gpus(),
      .threads = assumed.threads(),
      .workers_per_host = {assumed.workers_per_host().begin(), assumed.workers_per_host().end()}};
  for (int index = 0; index < forecast.memories_size(); ++index) {
    const v1::MemoryForecast& memory = forecast.memories(index);
    hardware.memories.push_back({.name = memory.name(),
                                 .is_gpu = plan.memory_is_gpu(index),
                                 .total_bytes = memory.total_bytes(),
                                 .free_bytes = memory.free_bytes(),
                                 .ranks = {memory.ranks().begin(), memory.ranks().end()}});
  }
  return hardware;
}

}  // namespace

JobPlanned RunPlanner(const PlanJob& task) {
  const v1::JobSpec spec = WithInterval(*task.bulk.spec, task.sync_interval_batches);
  stored::Plan plan;
  try {
    std::optional<v1::PlanReport> kept = KeepEarlierPlan(task, spec);
    *plan.mutable_report() = kept ? std::move(*kept) : MakePlan(spec, *task.data, task.hardware);
  } catch (const std::exception& error) {
    plan.mutable_report()->set_refusal(std::string("the job cannot be planned: ") + error.what());
  }
  for (const MemoryBudget& memory : task.hardware.memories)
    plan.add_memory_is_gpu(memory.is_gpu);
  return {task.job_id, MakeJobPlan(std::move(plan), *task.bulk.spec), task.data};
}

std::string WhyIntervalDoesNotFit(const JobBulk& bulk, const DataProfile& data, int64_t interval) {
  const stored::Plan& plan = bulk.plan->stored;
  return MakePlanLike(plan.report().plan(), WithInterval(*bulk.spec, interval), data,
                      PlannedHardware(plan))
      .refusal();
}

std::shared_ptr<const JobPlan> MakeJobPlan(stored::Plan plan, const v1::JobSpec& spec) {
  v1::WorkerOrders orders;
  *orders.mutable_assignment()->mutable_spec() = spec;
  *orders.mutable_assignment()->mutable_plan() = ForWorkers(plan.report().plan());
  return std::make_shared<const JobPlan>(JobPlan{std::move(plan), orders.SerializeAsString()});
}

}  // namespace tessera
