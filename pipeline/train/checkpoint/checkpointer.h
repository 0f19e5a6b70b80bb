#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "pipeline/train/checkpoint/checkpoint_timer.h"
#include "pipeline/train/checkpoint/save.h"
#include "pipeline/train/checkpoint/snapshot.h"
#include "pipeline/train/run_job.h"

namespace tessera {

// Training as it stands between two steps, with every batch that has started finished.
struct SavePoint {
  v1::TrainingRecord record;  // Without the optimizers' counters.
  const BatchSlot* looked_up_early = nullptr;
};

// Takes one attempt's checkpoints, one at a time. All ranks call Save and SaveAtEnd after the same
// steps. Only Wish may be called from another thread.
class Checkpointer {
 public:
  // `resumed` is the checkpoint that the attempt began with.
  Checkpointer(const TrainerParts& parts, JobControl& control,
               const std::optional<v1::Checkpoint>& resumed);
  // A write that has begun goes on to its end, also after training has failed.
  ~Checkpointer();

  // This rank's Wishes::checkpoint.
  int64_t Wish();
  // `wishes` came with the batch that made this step.
  bool IsDue(int64_t step, const Wishes& wishes);

  // Waits for the previous write, and returns once the state is free to change: after a snapshot,
  // or without room for one after the write.
  void Save(const SavePoint& point);
  // Returns once the job's last state is saved. False after three failures, unless the job did not
  // ask for checkpoints.
  bool SaveAtEnd(const SavePoint& point);
  // Whether a write has ended, and progress() has changed. Throws what SaveCheckpoint threw.
  bool Poll();
  // Waits for the write that is under way.
  void Flush();

  const v1::CheckpointProgress& progress() const { return progress_; }

 private:
  using Clock = std::chrono::steady_clock;

  // The last that this attempt committed.
  struct Base {
    int64_t step = 0;
    std::string id;
    int increments = 0;
  };

  struct Write {
    int64_t request = 0;
    v1::Checkpoint checkpoint;
    Clock::time_point began;
  };

  struct Written {
    SaveOutcome outcome;
    Clock::time_point ended;
  };

  void Begin(const SavePoint& point, bool may_snapshot);
  int64_t AgreeOnRequest();
  std::unique_ptr<PartPlan> PlanPart(const LooseState& loose, bool is_last);
  void AddKeys(PartPlan& plan);
  bool AgreeOnSnapshot(int64_t bytes);
  SaveTask TaskFor(const SavePoint& point, const PartPlan& plan) const;
  // False if no write was under way.
  bool AwaitWriter();
  void Conclude(const Written& written);
  void Answer(int64_t request);
  // Needs the lock.
  void BeginMakingRoom();
  std::string PathOf(int64_t step) const;

  TrainerParts parts_;
  const v1::CheckpointSpec& spec_;
  JobControl& control_;
  Downloader downloader_;
  Snapshot snapshot_;
  int64_t expected_bytes_;
  std::optional<Base> base_;
  v1::CheckpointProgress progress_;
  Write write_;

  std::mutex mutex_;
  CheckpointTimer timer_;
  bool has_begun_making_room_ = false;

  // Destruction waits for the two threads, before anything that they use goes.
  std::atomic<bool> has_room_ = false;
  std::atomic<int64_t> writer_beats_ = 0;
  std::jthread room_maker_;
  std::future<Written> writer_;
};

}  // namespace tessera
