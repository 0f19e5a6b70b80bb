#pragma once

// How checkpoints enter and leave a job's folder. Failures are std::system_errors that name the
// path.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "serializer/file_system.h"
#include "serializer/pieces.h"

namespace tessera {

namespace v1 {
class CheckpointManifest;
}  // namespace v1

// The folders `checkpoints/step-N`, newest first, whole or not.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& job_folder,
                                                   FileSystem& files = LocalFileSystem());

// What a user's path stands for: a checkpoint itself, or those of a job's folder or of its
// `checkpoints`, newest first. Empty if there are none.
std::vector<std::filesystem::path> CheckpointsAt(const std::filesystem::path& path,
                                                 FileSystem& files = LocalFileSystem());

// One attempt's right to change a job's folder. All that it publishes or removes is renamed from or
// into a scratch folder of its own, which the next attempt takes away. So a worker that wakes up
// after it was replaced can change nothing. Only rank 0 has one, for one thread at a time.
class FolderLease {
 public:
  // Where an attempt's scratch folder is, and where its ranks write the parts of a checkpoint.
  static std::filesystem::path ScratchOf(const std::filesystem::path& job_folder,
                                         const std::string& job_id, int64_t generation);
  static std::filesystem::path DraftOf(const std::filesystem::path& scratch, int64_t step);

  // Makes the job's folder if need be, and ends all other leases on it. Throws std::runtime_error
  // if a later generation of this job holds one.
  FolderLease(const std::filesystem::path& job_folder, const std::string& job_id,
              int64_t generation, FileSystem& files = LocalFileSystem());
  FolderLease(const FolderLease&) = delete;
  // Removes the scratch folder.
  ~FolderLease();

  const std::filesystem::path& scratch() const { return scratch_; }

  // Makes the empty folder DraftOf(scratch(), step).
  void BeginDraft(int64_t step);
  void DiscardDraft(int64_t step) noexcept;
  // Once all parts are durable. Fills in the manifest's versions, id and tensors, and publishes
  // the draft, whole or not at all, in the place of any of the same step. Returns the checkpoint's
  // folder. Throws DamagedCheckpoint if a part or a base is not there as the manifest says.
  std::filesystem::path Commit(v1::CheckpointManifest& manifest,
                               const std::vector<StateTensor>& tensors);

  // Removes all but the `keep` newest checkpoints that look whole, the one that this lease
  // committed last, those that are being read, and the bases of all these. With `keep` above 1, two
  // full checkpoints stay too. Calls `headway` for each file that it removes.
  void Retain(int keep, const std::function<void()>& headway = [] {});
  // Renames a checkpoint that cannot be used, so that it is kept for people but no longer listed.
  void SetAside(const std::filesystem::path& checkpoint);
  // Whether every file of a checkpoint and its bases is there, with its size. It reads no part.
  bool LooksWhole(const std::filesystem::path& checkpoint) const;

  // Puts the durable file or folder `scratch() / name` in the place of `job_folder / name`. Where
  // folders cannot be swapped, a crash may leave the old one for the next lease to put back. An old
  // folder that holds more than earlier versions of the new files is kept, as `NAME.previous`.
  void Publish(const std::string& name);

 private:
  void EndOtherLeases(const std::string& job_id, int64_t generation);
  void Release() noexcept;
  // Moves `source` out of the scratch folder, durably.
  void Replace(const std::filesystem::path& source, const std::filesystem::path& target);
  // Whatever a scratch folder has displaced goes back. If its place was taken, it is retired or
  // kept under another name.
  void Settle(const std::filesystem::path& folder);
  // Moves something into the scratch folder, for DeleteRetired.
  void Retire(const std::filesystem::path& path);
  void DeleteRetired(const std::function<void()>& headway = [] {});
  void SyncNames();
  // Both remove something in the scratch folder, and the second gives up silently.
  void Delete(const std::filesystem::path& path, const std::function<void()>& headway = [] {});
  void Discard(const std::filesystem::path& path) noexcept;
  // `wanted`, or else with a number.
  std::filesystem::path UnusedName(const std::filesystem::path& wanted) const;

  FileSystem& files_;
  std::filesystem::path job_folder_;
  std::filesystem::path scratch_;
  std::filesystem::path last_committed_;
};

}  // namespace tessera
