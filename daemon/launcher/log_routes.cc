#include "daemon/launcher/log_routes.h"

#include <array>
#include <string_view>
#include <utility>
#include <vector>

namespace tessera {
namespace {

// The bits of torchrun's stream numbers.
constexpr int kOut = 1;
constexpr int kErr = 2;

// Reads `3` or `0:1,1:2`.
std::vector<int> StreamsByLocalRank(const LaunchFlags& flags, const std::string& name,
                                    int workers) {
  const bool is_for_all = flags.Text(name).find(':') == std::string::npos;
  std::vector<int> streams(workers, is_for_all ? flags.Integer(name, 0, kOut | kErr) : 0);
  if (is_for_all) return streams;
  for (const std::string& item : SplitAtCommas(flags.Text(name))) {
    const size_t colon = item.find(':');
    if (colon == std::string::npos) throw flags.Error(name, "write each entry as LOCAL_RANK:N.");
    const int local_rank = flags.IntegerIn(name, item.substr(0, colon), 0, workers - 1);
    streams[local_rank] = flags.IntegerIn(name, item.substr(colon + 1), 0, kOut | kErr);
  }
  return streams;
}

std::vector<bool> ShownLocalRanks(const LaunchFlags& flags, int workers) {
  const std::string name = "local-ranks-filter";
  const std::vector<std::string> listed = SplitAtCommas(flags.Text(name));
  std::vector<bool> shown(workers, listed.empty());
  for (const std::string& item : listed)
    shown[flags.IntegerIn(name, item, 0, workers - 1)] = true;
  return shown;
}

std::string LogPrefix(const LaunchFlags& flags, const WorkerPlan& worker) {
  const auto fields = std::to_array<std::pair<std::string_view, std::string>>({
      {"${rank}", std::to_string(worker.rank)},
      {"${local_rank}", std::to_string(worker.local_rank)},
      {"${role_name}", flags.Text("role")},
  });
  std::string prefix = flags.Text("log-line-prefix-template");
  for (const auto& [placeholder, value] : fields) {
    size_t position = prefix.find(placeholder);
    while (position != std::string::npos) {
      prefix.replace(position, placeholder.size(), value);
      position = prefix.find(placeholder, position + value.size());
    }
  }
  return prefix;
}

}  // namespace

void RouteLogs(const LaunchFlags& flags, const std::string& launcher_id, LaunchPlan& plan) {
  const int workers = static_cast<int>(plan.workers.size());
  const std::vector<int> redirected = StreamsByLocalRank(flags, "redirects", workers);
  std::vector<int> teed = StreamsByLocalRank(flags, "tee", workers);
  if (flags.IsGiven("log-dir") && !flags.IsGiven("redirects") && !flags.IsGiven("tee")) {
    teed.assign(workers, kOut | kErr);
  }
  const std::vector<bool> shown = ShownLocalRanks(flags, workers);

  bool uses_files = false;
  for (WorkerPlan& worker : plan.workers) {
    const auto route = [&](int stream) {
      const bool is_teed = (teed[worker.local_rank] & stream) != 0;
      const bool is_redirected = (redirected[worker.local_rank] & stream) != 0;
      return StreamRoute{.console = shown[worker.local_rank] && (is_teed || !is_redirected),
                         .file = is_teed || is_redirected};
    };
    worker.out = route(kOut);
    worker.err = route(kErr);
    worker.log_prefix = LogPrefix(flags, worker);
    uses_files = uses_files || worker.out.file || worker.err.file;
  }
  if (!uses_files) return;
  const std::filesystem::path base = flags.IsGiven("log-dir")
                                         ? std::filesystem::path(flags.Text("log-dir"))
                                         : std::filesystem::temp_directory_path();
  plan.log_dir = std::filesystem::absolute(base / ("tessera-" + launcher_id));
  plan.notes.push_back("the workers' logs go to " + plan.log_dir.string());
}

}  // namespace tessera
