#include "daemon/cli/folder_claim.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <stdexcept>

#include "daemon/coordinator/job_folder.h"

namespace tessera {
namespace {

bool IsRemoved(const FileDescriptor& file) {
  struct stat status = {};
  return fstat(file.get(), &status) != 0 || status.st_nlink == 0;
}

}  // namespace

FolderClaim::FolderClaim(const std::filesystem::path& out) : lock_path_(out / kTrainLockName) {
  MakeFolder(out);
  // A run that ends meanwhile removes the file that was opened.
  do {
    const int file = open(lock_path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot write " + lock_path_.string());
    }
    lock_ = FileDescriptor(file);
    // Some network file systems cannot lock at all, which is no reason not to train.
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw std::invalid_argument("--out " + out.string() +
                                  ": another `tessera train` is using it. Choose another folder.");
    }
  } while (IsRemoved(lock_));
}

FolderClaim::~FolderClaim() {
  unlink(lock_path_.c_str());
}

}  // namespace tessera
