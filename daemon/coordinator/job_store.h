#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "daemon/coordinator/database.h"
#include "daemon/coordinator/events.h"

namespace tessera {

inline constexpr int kStateSchemaVersion = 1;
inline constexpr char kStateFileName[] = "state.sqlite";

// The coordinator's jobs, in SQLite. Thread-safe. A write is durable when it returns; one that
// throws DatabaseError has changed nothing.
class JobStore {
 public:
  // In memory.
  JobStore();
  // Takes an existing folder for itself. Throws std::runtime_error if another coordinator has it,
  // or its database cannot be used or is of a newer version.
  explicit JobStore(const std::filesystem::path& folder);
  ~JobStore();

  void Write(const JobSubmitted& request);
  void Write(const WishesChanged& request);
  void Write(const CheckpointRequested& request);
  void Write(std::span<const StoreJob> jobs);

  // Oldest first.
  void Restore(const std::function<void(JobRestored)>& take);
  // For showing the job; workers cannot be sent its plan. It waits for no write to a disk.
  JobBulk ReadBulk(const std::string& job_id);

 private:
  class FolderLock;

  void Prepare();
  void WriteOperation(const v1::Operation& operation);

  std::unique_ptr<FolderLock> lock_;
  std::mutex writer_mutex_;
  Database writer_;
  std::mutex reader_mutex_;
  std::unique_ptr<Database> reader_;  // Null in memory, where there is only one connection.
};

}  // namespace tessera
