#pragma once

#include <filesystem>

#include "daemon/launcher/file_descriptor.h"

namespace tessera {

// Keeps other `tessera train`s out of a job's folder for as long as it lives, or its process does.
// Each run has its own coordinator, so only the file system can tell it of another.
class FolderClaim {
 public:
  // Makes the folder if need be. Throws std::invalid_argument if another run has it.
  explicit FolderClaim(const std::filesystem::path& out);
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

 private:
  // A file and not the folder itself, since NFS shares only the locks of files open for writing.
  const std::filesystem::path lock_path_;
  FileDescriptor lock_;
};

}  // namespace tessera
