#include "daemon/coordinator/publisher.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "daemon/coordinator/refusal.h"
#include "proto/job_state.h"

namespace tessera {
namespace {

using Clock = std::chrono::steady_clock;

constexpr char kFarewell[] = "the coordinator is shutting down; the job goes on without it.";
// The pause after a round, as a multiple of the round's own time, bounds this thread's share of a
// core however large the jobs are.
constexpr int kPausePerRound = 9;
constexpr Clock::duration kLongestPause = std::chrono::milliseconds(500);

}  // namespace

Publisher::Publisher(std::function<v1::Job(const std::string&)> view)
    : view_(std::move(view)),
      thread_([this](const std::stop_token& stop) { PublishUntilStopped(stop); }) {}

void Publisher::Add(const std::string& job_id, JobWatcher& watcher) {
  const std::lock_guard lock(watchers_mutex_);
  if (is_closed_) throw Refusal(Refusal::Reason::kShuttingDown, kFarewell);
  if (watchers_.size() >= kMostWatchers) {
    throw Refusal(Refusal::Reason::kLimitReached,
                  std::to_string(kMostWatchers) +
                      " watches are open, which is the limit. Close some, or poll with GetJob.");
  }
  watchers_.emplace(job_id, Subscription{&watcher});
  Mark(job_id, /*has_changed=*/false);
}

void Publisher::Remove(const std::string& job_id, JobWatcher& watcher) {
  const std::lock_guard lock(watchers_mutex_);
  const auto [begin, end] = watchers_.equal_range(job_id);
  const auto entry =
      std::find_if(begin, end, [&](auto& each) { return each.second.watcher == &watcher; });
  if (entry != end) watchers_.erase(entry);
}

void Publisher::MarkChanged(const std::string& job_id) {
  Mark(job_id, /*has_changed=*/true);
}

void Publisher::Close() {
  std::call_once(closing_, [&] {
    thread_.request_stop();
    thread_.join();
    PublishMarked();
    const std::lock_guard lock(watchers_mutex_);
    is_closed_ = true;
    for (const auto& [job_id, subscription] : std::exchange(watchers_, {}))
      subscription.watcher->Dismiss(kFarewell);
  });
}

void Publisher::Mark(const std::string& job_id, bool has_changed) {
  const std::lock_guard lock(marks_mutex_);
  if (marks_.empty()) marked_.notify_one();
  marks_[job_id] |= has_changed;
}

void Publisher::PublishUntilStopped(const std::stop_token& stop) {
  std::unique_lock lock(marks_mutex_);
  while (marked_.wait(lock, stop, [&] { return !marks_.empty(); }) && !stop.stop_requested()) {
    lock.unlock();
    const Clock::time_point start = Clock::now();
    PublishMarked();
    const Clock::duration pause = std::min(kPausePerRound * (Clock::now() - start), kLongestPause);
    lock.lock();
    marked_.wait_for(lock, stop, pause, [] { return false; });
  }
}

void Publisher::PublishMarked() {
  std::unique_lock lock(marks_mutex_);
  const std::map<std::string, bool> marks = std::exchange(marks_, {});
  lock.unlock();
  for (const auto& [job_id, has_changed] : marks)
    Publish(job_id, has_changed);
}

void Publisher::Publish(const std::string& job_id, bool has_changed) {
  std::unique_lock lock(watchers_mutex_);
  if (!watchers_.contains(job_id)) return;
  lock.unlock();
  std::shared_ptr<const std::string> bytes;
  std::string failure;
  bool has_ended = false;
  try {
    const v1::Job job = view_(job_id);
    has_ended = HasEnded(job);
    bytes = std::make_shared<const std::string>(job.SerializeAsString());
  } catch (const std::exception& error) {
    failure = error.what();
  }

  lock.lock();
  const auto [begin, end] = watchers_.equal_range(job_id);
  for (auto entry = begin; entry != end; ++entry) {
    Subscription& subscription = entry->second;
    const bool is_new = std::exchange(subscription.is_new, false);
    if (!bytes) {
      subscription.watcher->Dismiss(failure);
    } else if (has_changed || is_new || has_ended) {
      subscription.watcher->Show(bytes, has_ended);
    }
  }
  if (has_ended || !bytes) watchers_.erase(begin, end);
}

}  // namespace tessera
