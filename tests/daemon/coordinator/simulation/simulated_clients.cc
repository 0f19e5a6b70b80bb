#include "tests/daemon/coordinator/simulation/simulated_clients.h"

#include <algorithm>
#include <utility>

#include "daemon/coordinator/refusal.h"
#include "daemon/coordinator/requests.h"
#include "tests/daemon/coordinator/sample_events.h"

namespace tessera {
namespace {

constexpr size_t kMostJobs = 3;
constexpr size_t kMostAskers = 3;
constexpr char kActsOnce[] = "a repeated request acts once";

v1::JobSpec RandomSpec(Scenario& scenario, int replicas) {
  v1::JobSpec spec = SampleSpec(replicas);
  if (scenario.Chance(100)) spec.set_name(kPoisonedJobName);
  spec.mutable_train()->set_max_steps(10 + scenario.Below(20));
  spec.mutable_checkpoint()->set_every_steps(12);
  spec.mutable_parallel()->set_timeout_seconds(8);
  spec.mutable_restart()->set_max_restarts(1000);
  spec.mutable_restart()->set_backoff_seconds(0.5);
  spec.mutable_restart()->set_max_backoff_seconds(2);
  return spec;
}

}  // namespace

SimulatedClients::SimulatedClients(Scenario& scenario, SimulatedCoordinator& coordinator,
                                   TrainingModel& training)
    : scenario_(scenario), coordinator_(coordinator), training_(training) {
  AddSubmitter();
}

void SimulatedClients::Advance(bool may_begin) {
  if (may_begin && submitters_.size() < kMostJobs && scenario_.Chance(25)) AddSubmitter();
  if (may_begin && coordinator_.is_up()) BeginRequest();
  for (Submitter& submitter : submitters_) {
    if (coordinator_.is_up() && (submitter.job_id.empty() || scenario_.Chance(50))) {
      Submit(submitter);
    }
    if (coordinator_.is_up() && !submitter.job_id.empty()) Watch(submitter);
  }
  for (CheckpointAsker& asker : askers_) {
    if (asker.was_refused) continue;
    if (coordinator_.is_up() && (asker.name.empty() || scenario_.Chance(50))) Ask(asker);
    if (coordinator_.is_up() && !asker.name.empty()) Watch(asker);
  }
}

bool SimulatedClients::AreSatisfied() const {
  return coordinator_.is_up() &&
         std::ranges::all_of(submitters_, [](auto& each) { return each.ended.has_value(); }) &&
         std::ranges::all_of(askers_, [](auto& each) { return each.was_refused || each.done; });
}

void SimulatedClients::CheckResults() {
  const StateMachine& machine = coordinator_.machine();
  Promise(machine.jobs().size() == submitters_.size(), kActsOnce);
  size_t operations = 0;
  for (const JobRecord& job : machine.jobs())
    operations += job.operations.size();
  const auto accepted = std::ranges::count(askers_, false, &CheckpointAsker::was_refused);
  Promise(std::cmp_equal(operations, accepted), kActsOnce);
  for (const Submitter& submitter : submitters_)
    CheckResult(submitter);
}

void SimulatedClients::AddSubmitter() {
  const int replicas = 1 + scenario_.Below(2);
  const int workers = replicas * scenario_.Below(4 / replicas + 1);
  JobSubmitted request = SampleSubmission("", workers, RandomSpec(scenario_, replicas));
  if (scenario_.Chance(400)) request.submission.set_min_worker_count(replicas);
  request.submission.set_request_id("submit-" + std::to_string(submitters_.size()));
  submitters_.push_back({.request = request});
}

void SimulatedClients::BeginRequest() {
  Submitter& submitter = submitters_[scenario_.Below(static_cast<int>(submitters_.size()))];
  const std::string& id = submitter.job_id;
  if (id.empty()) return;
  const StateMachine& machine = coordinator_.machine();
  if (machine.job(id).has_verdict()) return;
  if (askers_.size() < kMostAskers && scenario_.Chance(60)) {
    askers_.push_back({id, "checkpoint-" + std::to_string(askers_.size()), scenario_.now});
  } else if (scenario_.Chance(150)) {
    const std::optional<WishesChanged> change = VetSyncInterval(machine, id, scenario_.Below(5));
    if (change) coordinator_.Commit(*change);
  } else if (scenario_.Chance(10)) {
    submitter.has_tried_to_cancel = true;
    const std::optional<WishesChanged> change = VetCancel(machine, id);
    submitter.is_cancel_accepted |= change && coordinator_.Commit(*change);
  }
}

bool SimulatedClients::GetsReply() {
  return !scenario_.Strikes(SimulatedFault::kLostReply, 400);
}

void SimulatedClients::Submit(Submitter& submitter) {
  const StateMachine& machine = coordinator_.machine();
  stored::Submission& submission = submitter.request.submission;
  std::string id;
  if (const JobRecord* earlier = FindEarlierJob(machine, submission.request_id(), 0)) {
    id = earlier->id();
  } else {
    id = "j" + std::to_string(++ids_drawn_);
    submission.set_job_id(id);
    submission.set_out_dir("/out/" + id);
    VetSubmission(machine, submission);
    if (!coordinator_.Commit(submitter.request)) return;
  }
  if (!GetsReply()) return;
  Promise(submitter.job_id.empty() || submitter.job_id == id, kActsOnce);
  submitter.job_id = id;
}

void SimulatedClients::Ask(CheckpointAsker& asker) {
  const StateMachine& machine = coordinator_.machine();
  std::string name;
  try {
    if (const auto earlier = FindEarlierOperation(machine, asker.job_id, asker.request_id)) {
      name = earlier->name();
    } else {
      const CheckpointRequested request =
          VetCheckpoint(machine, asker.job_id, asker.request_id, {});
      name = request.operation.name();
      if (!coordinator_.Commit(request)) return;
    }
  } catch (const Refusal&) {
    Promise(asker.name.empty(), kActsOnce);
    asker.was_refused = true;
    return;
  }
  if (!GetsReply()) return;
  Promise(asker.name.empty() || asker.name == name, kActsOnce);
  asker.name = name;
}

void SimulatedClients::Watch(Submitter& submitter) {
  const JobRecord* job = coordinator_.machine().FindJob(submitter.job_id);
  Promise(job != nullptr, "an accepted job survives any crash");
  Promise(!submitter.is_cancel_accepted || job->wishes.cancel() || job->has_verdict(),
          "an accepted cancel survives any crash");
  if (submitter.ended) {
    Promise(Summarize(*job).SerializeAsString() == submitter.ended->SerializeAsString(),
            "a job's end is final");
  } else if (job->has_ended()) {
    submitter.ended = Summarize(*job);
  }
}

void SimulatedClients::Watch(CheckpointAsker& asker) {
  const v1::Operation operation = ShowOperation(coordinator_.machine(), asker.name);
  if (asker.done) {
    Promise(operation.SerializeAsString() == asker.done->SerializeAsString(),
            "an operation's result is final");
    return;
  }
  if (!operation.done()) return;
  asker.done = operation;
  scenario_.Count(operation.has_checkpoint() ? "operation succeeded" : "operation failed");
  if (!operation.has_checkpoint()) return;
  const auto committed_at = training_.CommitTime(asker.job_id, operation.checkpoint().step());
  const bool is_last = coordinator_.machine().job(asker.job_id).has_verdict();
  Promise(committed_at && (*committed_at >= asker.asked_at || is_last),
          "an operation's checkpoint was committed after it was asked for");
}

void SimulatedClients::CheckResult(const Submitter& submitter) {
  const v1::Job& job = *submitter.ended;
  const v1::JobSpec& spec = *submitter.request.bulk.spec;
  const int64_t checkpointed = training_.CheckFolder(job.out_dir());
  scenario_.Count(v1::Job::State_Name(job.state()));
  Promise(job.workers_size() % spec.parallel().replicas() == 0, "sizes are multiples of replicas");
  if (job.state() == v1::Job::SUCCEEDED) {
    Promise(job.step() == spec.train().max_steps() && checkpointed == job.step(),
            "a job that succeeds has trained every step");
  } else if (job.state() == v1::Job::CANCELLED) {
    Promise(submitter.has_tried_to_cancel, "only a cancel cancels");
  } else {
    Promise(spec.name() == kPoisonedJobName || coordinator_.FailedToSave(job.id()),
            "only an error that would repeat fails a job with restarts left");
  }
  if (!coordinator_.FailedToSave(job.id())) {
    Promise(coordinator_.job_files().at(job.id()).SerializeAsString() == job.SerializeAsString(),
            "job.json is the job as it ended");
  }

  for (const v1::Interruption& why : job.interruptions()) {
    scenario_.Count(v1::Interruption::Kind_Name(why.kind()) + " interruption");
    if (training_.has_missed_rendezvous()) continue;
    Promise(!scenario_.IsHarmless() || !why.counted(),
            "faults of the network and of the coordinator restart no job");
    if (scenario_.HasOnly(SimulatedFault::kWedgedRank) && why.counted()) {
      Promise(training_.WasWedged(job.id(), why.generation(), why.worker().rank()),
              "a wedge is blamed on the wedged rank");
    }
    Promise(!scenario_.HasOnly(SimulatedFault::kSignalledWorker) || !why.counted(),
            "a signalled worker costs no restart");
  }
}

}  // namespace tessera
