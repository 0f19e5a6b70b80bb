#include "daemon/coordinator/roots.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <system_error>
#include <utility>

#include "daemon/coordinator/refusal.h"
#include "daemon/spec/input_paths.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

void AddFolders(const std::vector<std::string>& given, const char* flag,
                std::vector<std::string>& folders) {
  for (const std::string& folder : given) {
    std::error_code ignored;
    if (!fs::is_directory(folder, ignored)) {
      throw std::invalid_argument(
          fmt::format("{} {}: there is no such folder. Make it, or name another.", flag, folder));
    }
    folders.push_back(fs::canonical(folder));
  }
}

}  // namespace

JobRoots::JobRoots(const std::vector<std::string>& read, const std::vector<std::string>& write,
                   const fs::path& jobs_dir) {
  std::vector<std::string> folders = {fs::weakly_canonical(fs::absolute(jobs_dir))};
  AddFolders(write, "--write-root", folders);
  write_ = AllowedRoots(folders);
  AddFolders(read, "--read-root", folders);
  read_ = AllowedRoots(std::move(folders));
}

void JobRoots::CheckInputs(const v1::JobSpec& job) const {
  for (const InputPath& input : InputPathsOf(job)) {
    try {
      if (input.kind == InputPath::Kind::kData) {
        read_.CheckDataEntry(input.path);
      } else {
        read_.CheckPath(input.path);
      }
    } catch (const std::runtime_error& error) {
      throw Refusal(Refusal::Reason::kPathNotAllowed, input.field + ": " + error.what(),
                    input.field);
    }
  }
}

void JobRoots::CheckOutDir(const fs::path& out_dir) const {
  if (write_.Holds(out_dir)) return;
  throw Refusal(Refusal::Reason::kPathNotAllowed,
                fmt::format("out_dir: \"{}\" leads outside the folders that jobs may write ({}). "
                            "Choose a folder there, or ask the operator for another --write-root.",
                            out_dir.string(), fmt::join(write_.folders(), ", ")),
                "out_dir");
}

}  // namespace tessera
