#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "serializer/job_folder.h"
#include "tests/daemon/coordinator/simulation/scenario.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {

// A job of this name meets an error that would only repeat.
inline constexpr char kPoisonedJobName[] = "poisoned";

// One rank's job thread: what its worker asks of it, and what it tells its worker.
struct RankRun {
  v1::Assignment assignment;
  std::string own_socket;
  bool stop = false;
  v1::SyncSchedule sync_schedule;
  int64_t checkpoint_request = 0;

  v1::AttemptStatus status;
  int64_t beats = 0;

  bool is_frozen = false;
  bool is_wedged = false;
  bool is_dead = false;
  std::chrono::milliseconds waited{};
};

// Ranks that meet at their store's address and train in lockstep, each by its own assignment. They
// checkpoint through the real FolderLease, PartWriter and CheckpointReader, into memory.
class TrainingModel {
 public:
  explicit TrainingModel(Scenario& scenario);

  void Start(const std::shared_ptr<RankRun>& run);
  // Every attempt that can takes one step.
  void Advance();

  // Reads all checkpoints in the folder. Returns the newest one's step, or 0.
  int64_t CheckFolder(const std::string& folder);
  // When a checkpoint of that step was last committed, if ever.
  std::optional<std::chrono::milliseconds> CommitTime(const std::string& job_id,
                                                      int64_t step) const;
  bool WasWedged(const std::string& job_id, int64_t generation, int rank) const;
  // Orders that are held up for long enough have this effect, through nobody's fault.
  bool has_missed_rendezvous() const { return has_missed_rendezvous_; }

 private:
  using RankKey = std::tuple<std::string, int64_t, int>;

  struct Gang {
    std::vector<std::shared_ptr<RankRun>> ranks;  // Null until it has started.
    bool is_connected = false;
    std::unique_ptr<FolderLease> lease;
    v1::Progress progress;
  };

  struct Commit {
    std::chrono::milliseconds time{};
    v1::SyncProgress sync;
  };

  void Advance(Gang& gang);
  void Wait(Gang& gang);
  void Connect(Gang& gang);
  void Step(Gang& gang);
  bool Checkpoint(Gang& gang, int64_t request);
  int64_t ReadWhole(const std::filesystem::path& checkpoint);
  // Lets go of the folder, without tidying it if rank 0 is dead.
  void DropLease(Gang& gang);

  Scenario& scenario_;
  SimulatedFileSystem files_;
  bool files_may_fail_ = false;
  bool files_are_out_of_reach_ = false;
  std::map<std::string, Gang> gangs_;  // By the store's address and the attempt's name.
  std::map<RankKey, std::shared_ptr<RankRun>> started_;
  std::map<std::string, int64_t> lease_holders_;
  std::map<std::pair<std::string, int64_t>, Commit> commits_;
  bool has_missed_rendezvous_ = false;
};

}  // namespace tessera
