#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "serializer/file_system.h"

namespace tessera {

// A file system in memory that promises no more than POSIX does. Data lasts once its file is
// synced, and a name once its folder is. A rename happens wholly or not at all, and changes to one
// name keep their order. Nothing else is ordered. Paths are absolute, and there are no links.
class SimulatedFileSystem final : public FileSystem {
 public:
  using Path = std::filesystem::path;

  SimulatedFileSystem();

  // Called before each operation, without a lock. It may throw, or use the file system.
  std::function<void(std::string_view operation, const Path& path)> before;
  // Syncs for which it is true report success and do nothing.
  std::function<bool(const Path& path)> drops_sync;
  bool can_exchange = true;

  std::atomic<int64_t> bytes_read = 0;
  std::atomic<int64_t> open_readers = 0;

  // What a loss of power now leaves, if each unsynced change to a name lasts with this probability.
  // Unsynced data is lost, or with a seed some of it.
  std::unique_ptr<SimulatedFileSystem> AfterCrash(double names_last, uint32_t seed = 0);

  std::unique_ptr<RandomAccessFile> Open(const Path& path, Links links, Caching caching) override;
  std::unique_ptr<AppendOnlyFile> Create(const Path& path) override;
  void MakeFolder(const Path& path) override;
  PathStatus Status(const Path& path, Links links) override;
  std::vector<std::string> List(const Path& folder) override;
  Path Resolve(const Path& path) override;
  void Rename(const Path& from, const Path& to) override;
  bool Exchange(const Path& one, const Path& other) override;
  void Remove(const Path& path) override;
  void SyncFolder(const Path& folder) override;
  std::unique_ptr<AdvisoryLock> TryLock(const Path& path, LockMode mode) override;

 private:
  class Reader;
  class Writer;
  class Lock;
  struct Node;
  using NodePointer = std::shared_ptr<Node>;
  using Slot = std::pair<NodePointer, std::string>;  // A folder, and a name in it.
  using Change = std::map<Slot, NodePointer>;        // One atomic step. Null removes.

  std::unique_lock<std::mutex> Begin(std::string_view operation, const Path& path);
  NodePointer Find(const Path& path) const;
  NodePointer Existing(const Path& path) const;
  Slot SlotOf(const Path& path) const;
  void Apply(Change change);
  // The unsynced changes that `lasts` picks, and the earlier ones that they build on.
  std::vector<bool> Pick(const std::function<bool(const Change&)>& lasts) const;
  static NodePointer Survivor(const NodePointer& node, const Change& lasting,
                              std::optional<std::mt19937>& random);

  std::mutex mutex_;
  NodePointer root_;
  std::vector<Change> unsynced_;
};

}  // namespace tessera
