#include "pipeline/data/file_list.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <stdexcept>

namespace tessera {
namespace {

namespace fs = std::filesystem;

// Such as _SUCCESS, _temporary/ and .part-0.crc.
bool IsHidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.starts_with('_');
}

// Whether a wildcard of the pattern stands for a hidden file or folder.
bool PassesHidden(const fs::path& pattern, const fs::path& match) {
  auto written = pattern.begin();
  for (const fs::path& part : match) {
    if (written == pattern.end()) break;
    if (!IsHidden(*written++) && IsHidden(part)) return true;
  }
  return IsHidden(match);
}

void AddFiles(const fs::path& path, std::vector<std::string>& files) {
  if (!fs::is_directory(path)) {
    files.push_back(path);
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (!IsHidden(entry.path())) {
      AddFiles(entry.path(), files);
    }
  }
}

void AddMatches(const std::string& pattern, std::vector<std::string>& files) {
  if (pattern.find("**") != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "{}: globs do not take \"**\". Name the folder, which is searched at every depth.",
        pattern));
  }
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> release(&matches, &globfree);
  const int status = glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches);
  if (status != 0 && status != GLOB_NOMATCH) {
    throw std::runtime_error(fmt::format("{}: cannot expand the glob.", pattern));
  }
  for (size_t match = 0; match < matches.gl_pathc; ++match) {
    if (!PassesHidden(pattern, matches.gl_pathv[match])) {
      AddFiles(matches.gl_pathv[match], files);
    }
  }
}

}  // namespace

std::vector<std::string> ListFiles(const std::string& entry) {
  std::vector<std::string> files;
  try {
    if (fs::exists(entry)) {
      AddFiles(entry, files);
    } else {
      AddMatches(entry, files);
    }
  } catch (const fs::filesystem_error& error) {
    throw std::runtime_error(
        fmt::format("{}: cannot list it: {}", error.path1().string(), error.code().message()));
  }
  if (files.empty()) {
    throw std::runtime_error(fmt::format(
        "{}: there is no data file. Check the path; every worker's host must see it.", entry));
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace tessera
