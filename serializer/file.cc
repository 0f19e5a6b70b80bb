#include "serializer/file.h"

#include <system_error>
#include <utility>

namespace tessera {

ReadOnlyFile::ReadOnlyFile(std::filesystem::path path, FileSystem& files)
    : path_(std::move(path)),
      file_(files.Open(path_, FileSystem::Links::kFollow, FileSystem::Caching::kCached)) {}

AtomicFile::AtomicFile(std::filesystem::path path, FileSystem& files)
    : files_(files),
      path_(std::move(path)),
      temporary_(path_.string() + ".partial"),
      file_(files.Create(temporary_)) {}

AtomicFile::~AtomicFile() {
  if (!file_) return;
  file_.reset();
  try {
    files_.Remove(temporary_);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next write replaces it
  }
}

void AtomicFile::Commit() {
  file_->Sync();
  files_.Rename(temporary_, path_);
  file_.reset();
  files_.SyncFolder(std::filesystem::absolute(path_).parent_path());
}

}  // namespace tessera
