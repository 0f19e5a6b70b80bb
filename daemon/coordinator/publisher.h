#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "daemon/coordinator/links.h"

namespace tessera {

namespace v1 {
class Job;
}  // namespace v1

inline constexpr size_t kMostWatchers = 1024;

// Shows jobs to their watchers on a thread of its own, so that no number of changes or watchers
// holds up the state machine. Changes that come close together are shown as one. Thread-safe.
class Publisher {
 public:
  // `view` gives a job as its watchers are to see it.
  explicit Publisher(std::function<v1::Job(const std::string& job_id)> view);

  // Throws Refusal if there are too many.
  void Add(const std::string& job_id, JobWatcher& watcher);
  void Remove(const std::string& job_id, JobWatcher& watcher);
  // Returns at once, and never waits for `view`.
  void MarkChanged(const std::string& job_id);
  // Shows what has changed, and dismisses all watchers, present and future.
  void Close();

 private:
  struct Subscription {
    JobWatcher* watcher = nullptr;
    bool is_new = true;
  };

  void Mark(const std::string& job_id, bool has_changed);
  void PublishUntilStopped(const std::stop_token& stop);
  void PublishMarked();
  void Publish(const std::string& job_id, bool has_changed);

  const std::function<v1::Job(const std::string&)> view_;

  std::mutex marks_mutex_;
  std::condition_variable_any marked_;
  std::map<std::string, bool> marks_;  // False for a job that only has a new watcher.

  std::mutex watchers_mutex_;
  std::multimap<std::string, Subscription> watchers_;
  bool is_closed_ = false;

  std::once_flag closing_;
  std::jthread thread_;
};

}  // namespace tessera
