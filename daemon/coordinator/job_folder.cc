#include "daemon/coordinator/job_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

namespace tessera {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

// Sets errno if it fails.
bool WriteDurably(const fs::path& path, std::string_view contents) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "we"));
  return file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
         std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
}

}  // namespace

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
  const fs::path partial = file.string() + ".partial";
  if (!WriteDurably(partial, contents) || std::rename(partial.c_str(), file.c_str()) != 0) {
    const int error = errno;
    unlink(partial.c_str());
    Fail(error, "cannot write " + file.string());
  }
}

}  // namespace tessera
