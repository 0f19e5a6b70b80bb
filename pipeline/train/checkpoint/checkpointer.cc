#include "pipeline/train/checkpoint/checkpointer.h"

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <utility>

#include "pipeline/train/checkpoint/loose_state.h"
#include "proto/message_text.h"
#include "serializer/manifest.h"

namespace tessera {
namespace {

constexpr std::chrono::milliseconds kPollInterval(20);
constexpr size_t kMaxErrorBytes = 2000;
// The numbers of changed rows may take this much, and a part of the memory that the plan has spare.
constexpr int64_t kLeastListBytes = 32 << 20;
constexpr int kTriesAtEnd = 3;
constexpr std::chrono::milliseconds kPauseBetweenTries(500);

double Seconds(std::chrono::duration<double> duration) {
  return duration.count();
}

int64_t SumOverRanks(Communicator& group, int64_t own) {
  const std::vector<int64_t> values = AllGatherValues(group, own);
  return std::reduce(values.begin(), values.end());
}

template <typename T>
T MaxOverRanks(Communicator& group, T own) {
  return std::ranges::max(AllGatherValues(group, own));
}

bool AllRanksAgree(Communicator& group, bool own) {
  return SumOverRanks(group, own ? 0 : 1) == 0;
}

}  // namespace

Checkpointer::Checkpointer(const TrainerParts& parts, JobControl& control,
                           const std::optional<v1::Checkpoint>& resumed)
    : parts_(parts),
      spec_(parts.assignment.spec().checkpoint()),
      control_(control),
      downloader_(parts.device),
      snapshot_(parts.device),
      expected_bytes_(PartPlan(parts.shard, parts.config, {}, nullptr).bytes()),
      timer_(spec_.enabled() ? spec_.every_seconds() : 0, Clock::now()) {
  if (resumed) *progress_.mutable_latest() = *resumed;
  if (spec_.enabled() && spec_.every_steps() > 0) BeginMakingRoom();
}

Checkpointer::~Checkpointer() {
  AwaitWriter();
}

int64_t Checkpointer::Wish() {
  const int64_t request = control_.RequestedCheckpoint();
  const std::lock_guard lock(mutex_);
  if (!timer_.IsDue(request, Clock::now())) return 0;
  BeginMakingRoom();
  return has_room_ ? timer_.count() + 1 : 0;
}

bool Checkpointer::IsDue(int64_t step, const Wishes& wishes) {
  if (spec_.enabled() && spec_.every_steps() > 0 && step % spec_.every_steps() == 0) return true;
  const std::lock_guard lock(mutex_);
  return wishes.checkpoint > timer_.count();
}

void Checkpointer::Save(const SavePoint& point) {
  Begin(point, /*may_snapshot=*/true);
}

bool Checkpointer::SaveAtEnd(const SavePoint& point) {
  room_maker_.request_stop();
  Flush();
  for (int tries = 0;; ++tries) {
    const int64_t request = AgreeOnRequest();
    // Before the first step there is nothing that starting again would not bring back.
    if (point.record.progress().step() == progress_.latest().step()) {
      if (progress_.has_latest()) Answer(request);
      return true;
    }
    if (!spec_.enabled() && request <= progress_.committed_request()) return true;
    if (tries == kTriesAtEnd) return !spec_.enabled();
    if (tries > 0) std::this_thread::sleep_for(kPauseBetweenTries);
    Begin(point, /*may_snapshot=*/false);
  }
}

bool Checkpointer::Poll() {
  if (!writer_.valid() || writer_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return false;
  }
  Conclude(writer_.get());
  return true;
}

void Checkpointer::Flush() {
  if (AwaitWriter()) Conclude(writer_.get());
}

void Checkpointer::Begin(const SavePoint& point, bool may_snapshot) {
  const Clock::time_point began = Clock::now();
  Flush();
  control_.Beat("snapshot");
  write_ = {.request = AgreeOnRequest(), .began = began};
  {
    const std::lock_guard lock(mutex_);
    timer_.Begin(write_.request);
    has_begun_making_room_ = true;
  }
  v1::Checkpoint& checkpoint = write_.checkpoint;
  checkpoint.set_step(point.record.progress().step());
  checkpoint.set_path(PathOf(checkpoint.step()));

  const LooseState loose = CollectLooseState(parts_, point.looked_up_early);
  const std::unique_ptr<PartPlan> plan = PlanPart(loose, /*is_last=*/!may_snapshot);
  AddKeys(*plan);
  SaveTask task = TaskFor(point, *plan);
  Stream& stream = parts_.stages.compute_stream();
  if (!may_snapshot || !AgreeOnSnapshot(plan->bytes())) {
    task.pour = [&](const ChunkSink& sink) { downloader_.Pour(plan->extents(), stream, sink); };
    const SaveOutcome outcome =
        SaveCheckpoint(std::move(task), parts_, [this] { control_.Beat("save"); });
    checkpoint.set_streamed(may_snapshot);
    checkpoint.set_pause_seconds(Seconds(Clock::now() - began));
    Conclude({outcome, Clock::now()});
    return;
  }

  snapshot_.Take(plan->extents(), downloader_, stream, [this] { control_.Beat("snapshot"); });
  checkpoint.set_pause_seconds(MaxOverRanks(*parts_.groups.control, Seconds(Clock::now() - began)));
  task.pour = [this](const ChunkSink& sink) { snapshot_.Pour(sink); };
  progress_.set_is_writing(true);
  writer_ = std::async(std::launch::async, [this, task = std::move(task)]() mutable -> Written {
    return {SaveCheckpoint(std::move(task), parts_, [this] { ++writer_beats_; }), Clock::now()};
  });
}

int64_t Checkpointer::AgreeOnRequest() {
  return MaxOverRanks(*parts_.groups.control, control_.RequestedCheckpoint());
}

// An increment has to be less than half of a full checkpoint, which keeps restoring quick.
std::unique_ptr<PartPlan> Checkpointer::PlanPart(const LooseState& loose, bool is_last) {
  auto full = std::make_unique<PartPlan>(parts_.shard, parts_.config, loose, nullptr);
  if (spec_.max_increments() == 0 || (is_last && !base_)) return full;
  const bool may_increment = base_ && base_->increments < spec_.max_increments();
  const int64_t list_bytes = kLeastListBytes + parts_.assignment.plan().snapshot_bytes() / 8;
  const std::vector<RowSelection>& changes =
      parts_.shard.changes.Take(may_increment ? list_bytes : 0, parts_.stages.compute_stream());
  if (!may_increment) return full;

  auto increment = std::make_unique<PartPlan>(parts_.shard, parts_.config, loose, &changes);
  Communicator& group = *parts_.groups.control;
  const bool has_base = parts_.lease == nullptr || parts_.lease->LooksWhole(PathOf(base_->step));
  if (!AllRanksAgree(group, has_base)) return full;
  if (SumOverRanks(group, 2 * increment->bytes() - full->bytes()) >= 0) return full;
  write_.checkpoint.set_base_step(base_->step);
  return increment;
}

void Checkpointer::AddKeys(PartPlan& plan) {
  const int64_t after_step =
      write_.checkpoint.has_base_step() ? base_->step : KeyShare::kBeforeAllSteps;
  for (const ShardedTensor& tensor : parts_.shard.StateDict()) {
    for (KeyLists& lists : KeyListsOf(tensor, after_step)) {
      plan.AddKeys(std::move(lists));
      control_.Beat("snapshot");
    }
  }
}

// One rank that had to wait for its write would keep the others waiting anyway.
bool Checkpointer::AgreeOnSnapshot(int64_t bytes) {
  Communicator& group = *parts_.groups.control;
  if (!AllRanksAgree(group, bytes <= parts_.assignment.plan().snapshot_bytes())) return false;
  if (room_maker_.joinable()) room_maker_.join();
  return AllRanksAgree(group, snapshot_.Reserve(bytes));
}

SaveTask Checkpointer::TaskFor(const SavePoint& point, const PartPlan& plan) const {
  SaveTask task = {.own_syncs = point.record.progress().sync(),
                   .tensors = plan.tensors(),
                   .pieces = plan.pieces()};
  const int64_t step = write_.checkpoint.step();
  task.manifest.set_step(step);
  task.manifest.set_replicas(parts_.config.topology.replica_count());
  if (write_.checkpoint.has_base_step()) {
    task.manifest.mutable_base()->set_step(base_->step);
    task.manifest.mutable_base()->set_id(base_->id);
  }
  v1::TrainingRecord& record = *task.manifest.mutable_training();
  record = point.record;
  record.mutable_progress()->clear_checkpoints();
  record.set_sparse_steps(parts_.shard.counters.sparse_steps_before + step);
  record.set_dense_steps(parts_.shard.counters.dense_steps);
  return task;
}

// It beats only while the writer does, so a disk that hangs is found like any other wedge.
bool Checkpointer::AwaitWriter() {
  if (!writer_.valid()) return false;
  int64_t seen = -1;
  do {
    const int64_t beats = writer_beats_;
    if (std::exchange(seen, beats) != beats) control_.Beat("save");
  } while (writer_.wait_for(kPollInterval) != std::future_status::ready);
  return true;
}

void Checkpointer::Conclude(const Written& written) {
  const SaveOutcome& outcome = written.outcome;
  progress_.set_is_writing(false);
  progress_.set_error(ToMessageText(outcome.error, kMaxErrorBytes));
  if (outcome.is_committed) {
    v1::Checkpoint& latest = *progress_.mutable_latest();
    latest = write_.checkpoint;
    latest.set_bytes(outcome.bytes);
    latest.set_write_seconds(Seconds(outcome.durable_at - write_.began));
    Answer(write_.request);
    base_ = Base{latest.step(), outcome.id, latest.has_base_step() ? base_->increments + 1 : 0};
    parts_.shard.changes.Commit();
  } else {
    progress_.set_failures(progress_.failures() + 1);
    if (write_.request > progress_.committed_request())
      progress_.set_failed_request(write_.request);
  }
  const std::lock_guard lock(mutex_);
  timer_.End(outcome.is_committed, written.ended);
  has_room_ = true;
}

void Checkpointer::Answer(int64_t request) {
  progress_.set_committed_request(std::max(progress_.committed_request(), request));
}

void Checkpointer::BeginMakingRoom() {
  if (std::exchange(has_begun_making_room_, true)) return;
  if (expected_bytes_ > parts_.assignment.plan().snapshot_bytes()) {
    has_room_ = true;
    return;
  }
  room_maker_ = std::jthread([this](const std::stop_token& stop) {
    try {
      snapshot_.Reserve(expected_bytes_, stop);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): Begin meets it again.
    }
    has_room_ = true;
  });
}

std::string Checkpointer::PathOf(int64_t step) const {
  return std::filesystem::path(parts_.assignment.out_dir()) / "checkpoints" / CheckpointName(step);
}

}  // namespace tessera
