#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>

#include "serializer/file_system.h"
#include "serializer/posix_file.h"

namespace tessera {
namespace {

using Path = std::filesystem::path;

// RENAME_EXCHANGE, which the C library of older systems lacks along with renameat2.
constexpr unsigned kRenameExchange = 2;

bool MeansMissing(int error) {
  return error == ENOENT || error == ENOTDIR;
}

bool MeansUnsupported(int error) {
  return error == EINVAL || error == ENOSYS || error == EOPNOTSUPP;
}

int OpenToLock(const Path& path, FileSystem::LockMode mode) {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW;
  // NFS gives an exclusive lock only to a writer. Others give it to anyone.
  int number = mode == FileSystem::LockMode::kExclusive ? open(path.c_str(), O_RDWR | kFlags) : -1;
  if (number < 0) number = open(path.c_str(), O_RDONLY | kFlags);
  if (number < 0) FailOnPath("lock", path);
  return number;
}

class PosixLock final : public AdvisoryLock {
 public:
  PosixLock(const Path& path, FileSystem::LockMode mode) : descriptor_(OpenToLock(path, mode)) {}

  // Any failure but another's lock means that there are no locks here.
  bool TryTake(FileSystem::LockMode mode) const {
    const int kind = mode == FileSystem::LockMode::kShared ? LOCK_SH : LOCK_EX;
    return flock(descriptor_.get(), kind | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

  bool IsOn(const Path& path) const {
    struct stat locked{};
    struct stat named{};
    if (fstat(descriptor_.get(), &locked) != 0 || lstat(path.c_str(), &named) != 0) {
      FailOnPath("lock", path);
    }
    return locked.st_dev == named.st_dev && locked.st_ino == named.st_ino;
  }

 private:
  PosixDescriptor descriptor_;
};

class PosixFileSystem final : public FileSystem {
 public:
  std::unique_ptr<RandomAccessFile> Open(const Path& path, Links links, Caching caching) override {
    return OpenPosixFile(path, links, caching);
  }

  std::unique_ptr<AppendOnlyFile> Create(const Path& path) override {
    return CreatePosixFile(path);
  }

  void MakeFolder(const Path& path) override {
    if (mkdir(path.c_str(), 0777) == 0) return;
    const int error = errno;
    if (error == EEXIST && Status(path, Links::kFollow).kind == PathStatus::Kind::kFolder) return;
    FailOnPath("create", path, error == EEXIST ? ENOTDIR : error);
  }

  PathStatus Status(const Path& path, Links links) override {
    struct stat status{};
    const int flags = links == Links::kFollow ? 0 : AT_SYMLINK_NOFOLLOW;
    if (fstatat(AT_FDCWD, path.c_str(), &status, flags) != 0) {
      if (MeansMissing(errno)) return {};
      FailOnPath("look at", path);
    }
    if (S_ISREG(status.st_mode)) return {PathStatus::Kind::kFile, status.st_size};
    return {S_ISDIR(status.st_mode) ? PathStatus::Kind::kFolder : PathStatus::Kind::kOther};
  }

  std::vector<std::string> List(const Path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && !MeansMissing(error.value())) FailOnPath("list", folder, error.value());
    return names;
  }

  Path Resolve(const Path& path) override {
    std::error_code error;
    Path resolved = std::filesystem::absolute(path, error);
    if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
    if (error) FailOnPath("look at", path, error.value());
    return resolved;
  }

  void Rename(const Path& from, const Path& to) override {
    if (rename(from.c_str(), to.c_str()) != 0) FailToMove(from, to, errno);
  }

  bool Exchange(const Path& one, const Path& other) override {
    if (syscall(SYS_renameat2, AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), kRenameExchange) ==
        0) {
      return true;
    }
    // A container's filter answers EPERM for calls that it does not know.
    if (MeansUnsupported(errno) || errno == EPERM) return false;
    FailToMove(one, other, errno);
  }

  void Remove(const Path& path) override {
    if (std::remove(path.c_str()) != 0 && !MeansMissing(errno)) FailOnPath("remove", path);
  }

  void SyncFolder(const Path& folder) override {
    const PosixDescriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (descriptor.get() < 0) FailOnPath("open", folder);
    // Some network file systems cannot sync a folder, and do not need to.
    if (fsync(descriptor.get()) != 0 && !MeansUnsupported(errno) && errno != EROFS) {
      FailOnPath("sync", folder);
    }
  }

  std::unique_ptr<AdvisoryLock> TryLock(const Path& path, LockMode mode) override {
    auto lock = std::make_unique<PosixLock>(path, mode);
    // The file may have been replaced between opening and locking.
    if (!lock->TryTake(mode) || !lock->IsOn(path)) return nullptr;
    return lock;
  }

 private:
  [[noreturn]] static void FailToMove(const Path& from, const Path& to, int error) {
    FailOnPath(("move " + from.string() + " to").c_str(), to, error);
  }
};

}  // namespace

FileSystem& LocalFileSystem() {
  // Never destroyed, since threads may still write while the process exits.
  static auto* const kFiles = new PosixFileSystem;
  return *kFiles;
}

}  // namespace tessera
