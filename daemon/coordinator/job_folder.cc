#include "daemon/coordinator/job_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <span>
#include <string>
#include <system_error>

#include "serializer/file.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

}  // namespace

bool IsClaimedByTrain(const fs::path& folder) {
  const fs::path lock = folder / kTrainLockName;
  const int file = open(lock.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return false;
  const bool is_held = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return is_held;
}

void CheckFolderUsable(const fs::path& folder) {
  fs::path existing = fs::absolute(folder);
  std::error_code ignored;
  while (!fs::exists(existing, ignored) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  const std::string what = "cannot write in " + existing.string();
  if (!fs::is_directory(existing, ignored)) Fail(ENOTDIR, what);
  if (access(existing.c_str(), W_OK | X_OK) != 0) Fail(errno, what);
}

void MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) Fail(error.value(), "cannot make the folder " + folder.string());
  CheckFolderUsable(folder);
}

void ReplaceFile(const fs::path& file, std::string_view contents) {
  try {
    AtomicFile replacement(file);
    replacement.Append(std::as_bytes(std::span(contents)));
    replacement.Commit();
  } catch (const std::system_error& error) {
    // Users know the file, not its temporary name.
    Fail(error.code().value(), "cannot write " + file.string());
  }
}

}  // namespace tessera
