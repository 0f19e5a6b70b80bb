#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace tessera {

// what() is the same whether or not anything exists where the path leads, and never says where a
// link points.
class OutsideRootsError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The folders to which a job is confined. Every check sees the file system as it is at that moment.
class AllowedRoots {
 public:
  // Allows every path.
  AllowedRoots() = default;
  // `folders` are absolute and have no symbolic links. None allows every path.
  explicit AllowedRoots(std::vector<std::string> folders);

  const std::vector<std::string>& folders() const { return folders_; }

  // Whether `path`, with its links followed, is one of the folders or lies in one. It need not
  // exist. It may hold `..` only after a part that is itself allowed.
  bool Holds(const std::filesystem::path& path) const;

  // The checks before reading. They throw OutsideRootsError.
  void CheckPath(const std::filesystem::path& path) const;
  // For an entry of `data.train` or `data.eval`: a file, a glob and every folder that it passes, or
  // a folder and what it holds at any depth, apart from names that start with `.` or `_`.
  void CheckDataEntry(const std::string& entry) const;
  // For the file that was opened as `path`. Unlike the others, it cannot be outrun by a link that
  // changes between the check and the opening.
  void CheckOpened(int descriptor, const std::filesystem::path& path) const;

 private:
  [[noreturn]] void Refuse(const std::filesystem::path& path) const;
  bool Contains(const std::filesystem::path& resolved) const;
  void CheckTree(const std::filesystem::path& top) const;
  std::vector<std::filesystem::path> CheckedMatches(const std::string& pattern) const;

  std::vector<std::string> folders_;
};

// Throws OutsideRootsError if `folder`, which had no symbolic links when its job was accepted, has
// one now.
void CheckNotRedirected(const std::filesystem::path& folder);

}  // namespace tessera
