#include "serializer/allowed_roots.h"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

namespace tessera {
namespace {

namespace fs = std::filesystem;

// As many as Linux follows.
constexpr int kMaxLinks = 40;
constexpr size_t kMaxGlobMatches = 1'000'000;

// Follows every link, also one that leads nowhere, and takes what does not exist by its name.
// Returns nothing for a loop of links, and for a path that grows too long to be looked at.
std::optional<fs::path> Resolve(const fs::path& path) {
  std::deque<fs::path> remaining(path.begin(), path.end());
  fs::path resolved;
  int links = 0;
  while (!remaining.empty()) {
    const fs::path part = std::move(remaining.front());
    remaining.pop_front();
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      resolved = resolved.parent_path();
      continue;
    }
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(resolved / part, is_no_link);
    // The kernel may get further than this, and find links there.
    if (is_no_link == std::errc::filename_too_long) return std::nullopt;
    if (is_no_link) {
      resolved /= part;
    } else if (++links > kMaxLinks) {
      return std::nullopt;
    } else {
      remaining.insert(remaining.begin(), target.begin(), target.end());
    }
  }
  return resolved;
}

// The one name that a part of a glob matches, or nothing if the part has a wildcard.
std::optional<std::string> LiteralOf(const std::string& part) {
  std::string literal;
  for (size_t index = 0; index < part.size(); ++index) {
    if (part[index] == '*' || part[index] == '?' || part[index] == '[') return std::nullopt;
    if (part[index] == '\\' && index + 1 < part.size()) ++index;
    literal += part[index];
  }
  return literal;
}

// None if `folder` is no folder or cannot be listed, which is for its reader to report.
std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

std::vector<std::string> NamesMatching(const fs::path& folder, const std::string& part) {
  std::vector<std::string> names = NamesIn(folder);
  // glob() matches these two as well.
  names.insert(names.end(), {".", ".."});
  std::erase_if(names, [&](const std::string& name) {
    return fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) != 0;
  });
  return names;
}

}  // namespace

AllowedRoots::AllowedRoots(std::vector<std::string> folders) : folders_(std::move(folders)) {}

bool AllowedRoots::Contains(const fs::path& resolved) const {
  return std::ranges::any_of(folders_, [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, resolved).in1 == folder.end();
  });
}

bool AllowedRoots::Holds(const fs::path& path) const {
  if (folders_.empty()) return true;
  if (!path.is_absolute()) return false;
  std::optional<fs::path> reached = fs::path();
  fs::path since;
  for (const fs::path& part : path) {
    if (part == "..") {
      // Otherwise /secret/../root/file would tell whether /secret exists.
      reached = Resolve(*reached / std::exchange(since, {}));
      if (!reached || !Contains(*reached)) return false;
    }
    since /= part;
  }
  reached = Resolve(*reached / since);
  return reached && Contains(*reached);
}

void AllowedRoots::Refuse(const fs::path& path) const {
  std::string list;
  for (const std::string& folder : folders_)
    list += (list.empty() ? "" : ", ") + folder;
  throw OutsideRootsError("\"" + path.string() +
                          "\" leads outside the folders that jobs may read (" + list +
                          "). Move the files there, or ask the operator for another --read-root.");
}

void AllowedRoots::CheckPath(const fs::path& path) const {
  if (!Holds(path)) Refuse(path);
}

void AllowedRoots::CheckOpened(int descriptor, const fs::path& path) const {
  if (folders_.empty()) return;
  std::error_code error;
  const fs::path opened = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  if (error || !Contains(opened)) Refuse(path);
}

void AllowedRoots::CheckTree(const fs::path& top) const {
  std::set<fs::path> seen;
  std::vector<fs::path> folders = {top};
  while (!folders.empty()) {
    const fs::path folder = std::move(folders.back());
    folders.pop_back();
    std::error_code error;
    if (!fs::is_directory(folder, error) || !seen.insert(fs::canonical(folder, error)).second) {
      continue;
    }
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (name.starts_with('.') || name.starts_with('_')) continue;
      std::error_code ignored;
      if (entry->is_symlink(ignored)) CheckPath(entry->path());
      if (entry->is_directory(ignored)) folders.push_back(entry->path());
    }
  }
}

// Expands one part at a time, so that no folder outside the roots is ever listed.
std::vector<fs::path> AllowedRoots::CheckedMatches(const std::string& pattern) const {
  std::vector<fs::path> matches = {fs::path()};
  for (const fs::path& part : fs::path(pattern)) {
    // glob() drops a backslash before a slash, so it would follow `..\/` up a folder.
    if (part.native().ends_with('\\')) Refuse(pattern);
    if (const std::optional<std::string> literal = LiteralOf(part)) {
      for (fs::path& match : matches)
        match /= *literal;
      continue;
    }
    for (const fs::path& folder : std::exchange(matches, {})) {
      if (!Holds(folder)) Refuse(pattern);
      for (const std::string& name : NamesMatching(folder, part))
        matches.push_back(folder / name);
      if (matches.size() > kMaxGlobMatches) {
        throw std::runtime_error("\"" + pattern + "\" matches more than " +
                                 std::to_string(kMaxGlobMatches) +
                                 " paths. Narrow the glob, or merge the files.");
      }
    }
  }
  return matches;
}

void AllowedRoots::CheckDataEntry(const std::string& entry) const {
  if (folders_.empty()) return;
  // Readers take an entry that exists literally, and any other as a glob.
  std::error_code ignored;
  const bool is_literal = fs::exists(entry, ignored);
  for (const fs::path& match : is_literal ? std::vector<fs::path>{entry} : CheckedMatches(entry)) {
    if (!Holds(match)) Refuse(entry);
    CheckTree(match);
  }
}

void CheckNotRedirected(const fs::path& folder) {
  if (Resolve(folder) == folder) return;
  throw OutsideRootsError("the job's folder " + folder.string() +
                          " now lies behind a symbolic link. Remove the link, or submit the job "
                          "again.");
}

}  // namespace tessera
