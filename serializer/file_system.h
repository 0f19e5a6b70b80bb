#pragma once

// The one seam for the serializer's file access, so that tests can fail any operation and lose what
// was not synced. Failures are std::system_errors that name the path.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tessera {

// Thread-safe.
class RandomAccessFile {
 public:
  virtual ~RandomAccessFile() = default;

  // As it was when the file was opened.
  virtual int64_t size() const = 0;
  // Fills all of `bytes`, or throws.
  virtual void Read(int64_t offset, std::span<std::byte> bytes) const = 0;
};

class AppendOnlyFile {
 public:
  virtual ~AppendOnlyFile() = default;

  // The disk works behind the caller's back, and never falls far behind. So no call blocks for
  // long, a large file does not fill the page cache, and a failure may show only in a later call.
  virtual void Append(std::span<const std::byte> bytes) = 0;
  // Makes the contents visible and durable, but not the name.
  virtual void Sync() = 0;
};

// Held until it is destroyed or its process ends. It stays with its file through a rename.
class AdvisoryLock {
 public:
  virtual ~AdvisoryLock() = default;
};

struct PathStatus {
  enum class Kind { kMissing, kFile, kFolder, kOther };

  Kind kind = Kind::kMissing;
  int64_t bytes = 0;  // Of a file.
};

// Thread-safe. A change to a folder's names is durable only after SyncFolder.
class FileSystem {
 public:
  // Whether the last name of a path may be a symbolic link.
  enum class Links { kFollow, kRefuse };
  // Large reads are fastest uncached, into a PageBuffer and from a multiple of its page size.
  enum class Caching { kCached, kUncached };
  enum class LockMode { kShared, kExclusive };

  virtual ~FileSystem() = default;

  virtual std::unique_ptr<RandomAccessFile> Open(const std::filesystem::path& path, Links links,
                                                 Caching caching) = 0;
  // Replaces a file or a link that has the name.
  virtual std::unique_ptr<AppendOnlyFile> Create(const std::filesystem::path& path) = 0;
  // Its parent must exist. It may exist itself.
  virtual void MakeFolder(const std::filesystem::path& path) = 0;

  // A link that is not followed is kOther.
  virtual PathStatus Status(const std::filesystem::path& path, Links links) = 0;
  // The names in it, in any order. None if there is no such folder.
  virtual std::vector<std::string> List(const std::filesystem::path& folder) = 0;
  // The absolute path, without links as far as it exists.
  virtual std::filesystem::path Resolve(const std::filesystem::path& path) = 0;

  // Replaces a file or an empty folder.
  virtual void Rename(const std::filesystem::path& from, const std::filesystem::path& to) = 0;
  // Swaps two files or folders in one step. False if this file system cannot.
  virtual bool Exchange(const std::filesystem::path& one, const std::filesystem::path& other) = 0;
  // Removes a file, a link or an empty folder, if it exists.
  virtual void Remove(const std::filesystem::path& path) = 0;
  virtual void SyncFolder(const std::filesystem::path& folder) = 0;

  // Locks a file against all other locks, also this process's. Null if one of them is in the way. A
  // shared lock needs no right to write. Where there are no locks, it succeeds and excludes nobody.
  virtual std::unique_ptr<AdvisoryLock> TryLock(const std::filesystem::path& path,
                                                LockMode mode) = 0;
};

FileSystem& LocalFileSystem();

// Makes a folder and those above it if need be, and makes all of their names durable.
void MakeFolders(const std::filesystem::path& folder, FileSystem& files = LocalFileSystem());

// Removes a file, or a folder with all that is in it, if it exists. It follows no link.
void RemoveTree(const std::filesystem::path& path, FileSystem& files = LocalFileSystem());

}  // namespace tessera
