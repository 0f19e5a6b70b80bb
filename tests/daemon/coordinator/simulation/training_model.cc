#include "tests/daemon/coordinator/simulation/training_model.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "proto/checkpoint.pb.h"
#include "tests/serializer/sample_checkpoints.h"

namespace tessera {
namespace {

using Status = v1::AttemptStatus;

// Each row is written by its owner, and holds the step.
constexpr int64_t kRows = 12;
constexpr int64_t kPoisonedStep = 6;
constexpr char kSameActions[] = "all ranks run the same actions at the same steps";

bool IsAlive(const std::shared_ptr<RankRun>& run) {
  return run && !run->is_dead && run->status.state() == Status::RUNNING;
}

bool CanWork(const std::shared_ptr<RankRun>& run) {
  return IsAlive(run) && !run->is_frozen && !run->is_wedged;
}

void End(RankRun& run, Status::State state, const std::string& error = "",
         bool is_transient = false) {
  run.status.set_state(state);
  run.status.set_error(error);
  run.status.set_is_transient(is_transient);
}

// What a rank does by its assignment alone, after the step.
struct StandingActions {
  int64_t recorded_schedule = 0;
  bool checkpoints = false;
  bool ends = false;

  bool operator==(const StandingActions&) const = default;
};

v1::SyncSchedule RecordedScheduleAt(const v1::Assignment& assignment, int64_t batch) {
  v1::SyncSchedule schedule;
  for (const v1::SyncChange& change : assignment.sync_changes()) {
    if (change.since_batch() <= batch) schedule = change.schedule();
  }
  return schedule;
}

StandingActions ActionsOf(const v1::Assignment& assignment, int64_t batch) {
  const v1::JobSpec& spec = assignment.spec();
  return {.recorded_schedule = RecordedScheduleAt(assignment, batch).revision(),
          .checkpoints = (batch + 1) % spec.checkpoint().every_steps() == 0,
          .ends = batch + 1 >= spec.train().max_steps()};
}

v1::SyncSchedule WishedSchedule(const RankRun& run, int64_t batch) {
  const bool is_recorded = std::ranges::any_of(run.assignment.sync_changes(), [&](auto& change) {
    return change.schedule().revision() >= run.sync_schedule.revision();
  });
  return is_recorded ? RecordedScheduleAt(run.assignment, batch) : run.sync_schedule;
}

}  // namespace

TrainingModel::TrainingModel(Scenario& scenario) : scenario_(scenario) {
  files_.before = [this](std::string_view /*operation*/, const std::filesystem::path& path) {
    if (files_are_out_of_reach_ ||
        (files_may_fail_ && scenario_.Strikes(SimulatedFault::kFailedFileWrite, 8))) {
      throw std::system_error(EIO, std::generic_category(), path);
    }
  };
}

void TrainingModel::Start(const std::shared_ptr<RankRun>& run) {
  const v1::Assignment& assignment = run->assignment;
  const RankKey key(assignment.job_id(), assignment.generation(), assignment.rank());
  Promise(started_.emplace(key, run).second, "each rank of a generation starts once");
  Promise(assignment.has_spec() && assignment.rank() < assignment.plan().world_size(),
          "a rank starts with its spec and plan");
  Promise((assignment.rank() == 0) == (run->own_socket == assignment.store_address()),
          "the store is at rank 0");

  Gang& gang = gangs_[assignment.store_address() + "/" + assignment.job_id() + "-" +
                      std::to_string(assignment.generation())];
  for (const std::shared_ptr<RankRun>& peer : gang.ranks) {
    Promise(!peer || peer->assignment.plan().SerializeAsString() ==
                         assignment.plan().SerializeAsString(),
            "ranks that meet have one plan");
  }
  gang.ranks.resize(assignment.plan().world_size());
  gang.ranks[assignment.rank()] = run;
}

void TrainingModel::Advance() {
  for (auto& [address, gang] : gangs_) {
    Advance(gang);
    if (!IsAlive(gang.ranks[0])) DropLease(gang);
  }
  std::erase_if(gangs_,
                [](auto& entry) { return std::ranges::none_of(entry.second.ranks, IsAlive); });
}

void TrainingModel::Advance(Gang& gang) {
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    if (!CanWork(run)) continue;
    if (scenario_.Strikes(SimulatedFault::kTransientError, 10)) {
      End(*run, Status::FAILED, "Input/output error", /*is_transient=*/true);
    } else if (scenario_.Strikes(SimulatedFault::kWedgedRank, 10)) {
      run->is_wedged = true;
    }
  }
  if (!std::ranges::all_of(gang.ranks, CanWork)) {
    Wait(gang);
    return;
  }

  if (gang.is_connected) {
    Step(gang);
  } else {
    Connect(gang);
  }
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    *run->status.mutable_progress() = gang.progress;
    run->waited = {};
    ++run->beats;
  }
}

// A peer's exit shows at once, but only on a connection that was made.
void TrainingModel::Wait(Gang& gang) {
  const bool has_lost_peer = gang.is_connected && !std::ranges::all_of(gang.ranks, IsAlive);
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    if (!CanWork(run)) continue;
    run->waited += kTurn;
    const std::chrono::duration<double> timeout(
        run->assignment.spec().parallel().timeout_seconds());
    if (run->waited >= timeout - 2 * kTurn && !gang.is_connected) has_missed_rendezvous_ = true;
    if (has_lost_peer || run->waited >= timeout) End(*run, Status::PEER_FAILED, "no answer");
  }
}

void TrainingModel::Connect(Gang& gang) {
  const v1::Assignment& assignment = gang.ranks[0]->assignment;
  gang.is_connected = true;
  try {
    gang.lease = std::make_unique<FolderLease>(assignment.out_dir(), assignment.job_id(),
                                               assignment.generation(), files_);
  } catch (const std::runtime_error& superseded) {
    End(*gang.ranks[0], Status::FAILED, superseded.what());
    return;
  }
  lease_holders_[assignment.job_id()] = assignment.generation();
  gang.progress.set_phase(v1::Progress::TRAINING);
  const std::vector<std::filesystem::path> checkpoints =
      ListCheckpoints(assignment.out_dir(), files_);
  if (checkpoints.empty()) return;
  const int64_t step = ReadWhole(checkpoints[0]);
  gang.progress.set_step(step);
  gang.progress.mutable_checkpoints()->mutable_latest()->set_step(step);
  *gang.progress.mutable_sync() = commits_.at({assignment.job_id(), step}).sync;
  scenario_.Count("resumed");
}

void TrainingModel::Step(Gang& gang) {
  v1::Progress& progress = gang.progress;
  const int64_t batch = progress.step();
  const v1::Assignment& first = gang.ranks[0]->assignment;
  const StandingActions actions = ActionsOf(first, batch);
  bool stop = false;
  int64_t request = 0;
  v1::SyncSchedule schedule = progress.sync().schedule();
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    Promise(ActionsOf(run->assignment, batch) == actions, kSameActions);
    stop |= run->stop;
    request = std::max(request, run->checkpoint_request);
    const v1::SyncSchedule wish = WishedSchedule(*run, batch);
    if (wish.revision() > schedule.revision()) schedule = wish;
  }
  if (first.spec().name() == kPoisonedJobName && batch == kPoisonedStep) {
    End(*gang.ranks.back(), Status::FAILED, "bad cell");
    return;
  }

  if (!stop && batch < first.spec().train().max_steps()) {
    if (schedule.revision() > progress.sync().schedule().revision()) {
      *progress.mutable_sync()->mutable_schedule() = schedule;
      progress.mutable_sync()->set_schedule_since_batch(batch);
    }
    progress.set_step(batch + 1);
  }
  const v1::CheckpointProgress& done = progress.checkpoints();
  const bool is_asked = request > std::max(done.committed_request(), done.failed_request());
  if (!stop && !actions.ends && !actions.checkpoints && !is_asked) return;
  const bool is_saved = Checkpoint(gang, request);
  if (!stop && !actions.ends) return;

  if (!stop && is_saved) progress.set_phase(v1::Progress::FINISHED);
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    if (is_saved) {
      End(*run, stop ? Status::STOPPED : Status::FINISHED);
    } else {
      End(*run, Status::FAILED, done.error(), /*is_transient=*/true);
    }
  }
}

bool TrainingModel::Checkpoint(Gang& gang, int64_t request) {
  const v1::Assignment& assignment = gang.ranks[0]->assignment;
  const int64_t step = gang.progress.step();
  SampleCheckpoint sample{.step = step,
                          .tensors = {{.name = "step", .shape = {kRows, 1}, .rows = kRows}}};
  const int64_t share = kRows / std::ssize(gang.ranks);
  for (const std::shared_ptr<RankRun>& run : gang.ranks) {
    const int64_t begin = run->assignment.rank() * share;
    const Piece piece{.tensors = {0}, .area = {begin, begin + share, 0, 1}};
    sample.parts.push_back(
        {{.piece = piece, .values = {std::vector<float>(share, static_cast<float>(step))}}});
  }

  // A write that fails late may have published the checkpoint all the same.
  commits_.try_emplace({assignment.job_id(), step}, Commit{scenario_.now, gang.progress.sync()});
  v1::CheckpointProgress& progress = *gang.progress.mutable_checkpoints();
  files_may_fail_ = true;
  try {
    const SavedSample saved = SaveSample(sample, *gang.lease, files_);
    if (scenario_.sabotage.loses_a_part_at_commit) files_.Remove(saved.path / "part-0.safetensors");
    gang.lease->Retain(2);
    progress.clear_error();
  } catch (const std::runtime_error& error) {
    progress.set_error(error.what());
  }
  files_may_fail_ = false;
  if (!progress.error().empty()) {
    progress.set_failures(progress.failures() + 1);
    progress.set_failed_request(request);
    CheckFolder(assignment.out_dir());
    return false;
  }

  Promise(lease_holders_.at(assignment.job_id()) == assignment.generation(),
          "a generation that was replaced commits nothing");
  commits_[{assignment.job_id(), step}] = {scenario_.now, gang.progress.sync()};
  progress.mutable_latest()->set_step(step);
  progress.set_committed_request(request);
  return true;
}

int64_t TrainingModel::ReadWhole(const std::filesystem::path& checkpoint) {
  try {
    const CheckpointReader reader(checkpoint, files_);
    const int64_t step = reader.manifest().step();
    const std::vector<float> values = ReadFloats(reader, "step", {0, kRows, 0, 1});
    if (values == std::vector<float>(kRows, static_cast<float>(step))) return step;
  } catch (const DamagedCheckpoint& damage) {
    throw BrokenPromise(std::string("committed checkpoints are whole: ") + damage.what());
  }
  throw BrokenPromise("committed checkpoints are whole");
}

int64_t TrainingModel::CheckFolder(const std::string& folder) {
  int64_t newest = 0;
  for (const std::filesystem::path& checkpoint : ListCheckpoints(folder, files_))
    newest = std::max(newest, ReadWhole(checkpoint));
  return newest;
}

std::optional<std::chrono::milliseconds> TrainingModel::CommitTime(const std::string& job_id,
                                                                   int64_t step) const {
  const auto commit = commits_.find({job_id, step});
  if (commit == commits_.end()) return std::nullopt;
  return commit->second.time;
}

bool TrainingModel::WasWedged(const std::string& job_id, int64_t generation, int rank) const {
  const auto run = started_.find({job_id, generation, rank});
  return run != started_.end() && run->second->is_wedged;
}

void TrainingModel::DropLease(Gang& gang) {
  files_are_out_of_reach_ = gang.ranks[0] && gang.ranks[0]->is_dead;
  gang.lease.reset();
  files_are_out_of_reach_ = false;
}

}  // namespace tessera
