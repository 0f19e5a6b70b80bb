#include "daemon/coordinator/launcher_book.h"

#include <algorithm>

namespace tessera {
namespace {

constexpr Uptime kMemory = std::chrono::minutes(10);
// Launchers call at least once a second.
constexpr Uptime kLongestGapInCalls = std::chrono::seconds(2);

}  // namespace

void LauncherBook::Suspect(const std::string& launcher, int pid, const std::string& how,
                           Uptime due) {
  Page& page = pages_[launcher];
  page.last_use = std::max(page.last_use, due);
  Suspicion& suspicion = page.suspects.try_emplace(pid, Suspicion{how, due}).first->second;
  if (due < suspicion.due) suspicion = {how, due};
}

void LauncherBook::Clear(const std::string& launcher, int pid) {
  const auto page = pages_.find(launcher);
  if (page != pages_.end()) page->second.suspects.erase(pid);
}

void LauncherBook::RecordCall(const std::string& launcher, Uptime now) {
  Page& page = pages_[launcher];
  // If the launcher was out of reach too, its workers may be sound, and get time to call.
  if (now - page.last_call > kLongestGapInCalls) {
    for (auto& [pid, suspicion] : page.suspects)
      suspicion.due = std::max(suspicion.due, now + deadlines_.reconnect);
  }
  page.last_call = now;
  page.last_use = std::max(page.last_use, now);
}

void LauncherBook::Expire(Uptime now) {
  for (auto& [launcher, page] : pages_) {
    std::erase_if(page.suspects, [&](auto& entry) { return now - entry.second.due > kMemory; });
  }
  std::erase_if(pages_, [&](auto& entry) { return now - entry.second.last_use > kMemory; });
}

v1::SuperviseResponse LauncherBook::StuckWorkers(const std::string& launcher, Uptime now) const {
  v1::SuperviseResponse response;
  const auto page = pages_.find(launcher);
  if (page == pages_.end()) return response;
  for (const auto& [pid, suspicion] : page->second.suspects) {
    if (now < suspicion.due) continue;
    v1::StuckWorker& stuck = *response.add_stuck();
    stuck.set_pid(pid);
    stuck.set_how(suspicion.how);
  }
  return response;
}

}  // namespace tessera
