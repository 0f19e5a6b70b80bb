#include "pipeline/train/steps_file.h"

#include <array>
#include <cerrno>
#include <charconv>
#include <limits>
#include <system_error>

namespace tessera {
namespace {

constexpr char kName[] = "steps.csv";
// Enough to tell any two floats apart.
constexpr int kFloatDigits = 9;
constexpr size_t kMaxLineBytes = 256;

}  // namespace

StepsFile::StepsFile(const std::filesystem::path& job_folder, FolderLease& lease,
                     int64_t resumed_step)
    : file_(lease.scratch() / kName) {
  if (!file_) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot create " + (job_folder / kName).string());
  }
  file_.precision(kFloatDigits);
  file_ << "step,samples,loss,seconds\n";
  CopyLines(job_folder / kName, resumed_step);
  Flush();
  lease.Publish(kName);
}

void StepsFile::Add(int64_t step, int64_t samples, float loss, double seconds) {
  file_ << step << ',' << samples << ',' << loss << ',' << seconds << '\n';
}

void StepsFile::Flush() {
  file_.clear();
  file_.flush();
}

// A crash may have cut the last line short.
void StepsFile::CopyLines(const std::filesystem::path& path, int64_t last_step) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(path, ignored))) return;
  std::ifstream old(path);
  std::array<char, kMaxLineBytes> line{};
  while (old.getline(line.data(), line.size()) && !old.eof()) {
    int64_t step = std::numeric_limits<int64_t>::max();
    std::from_chars(line.data(), line.data() + old.gcount(), step);
    if (step <= last_step) file_ << line.data() << '\n';
  }
}

}  // namespace tessera
