#include "daemon/coordinator/queued_log.h"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <future>
#include <thread>
#include <utility>
#include <vector>

namespace tessera {
namespace {

// More than a large pool's workers that join at once.
constexpr size_t kMostWaitingLines = 8192;
constexpr auto kLongestWaitAtEnd = std::chrono::seconds(2);

}  // namespace

struct QueuedLog::Parts {
  // Its destructor waits for all lines.
  std::shared_ptr<spdlog::details::thread_pool> writer;
  std::shared_ptr<spdlog::async_logger> logger;
};

QueuedLog::QueuedLog() : parts_(std::make_unique<Parts>()) {
  const std::shared_ptr<spdlog::logger> direct = spdlog::default_logger();
  const std::vector<spdlog::sink_ptr>& sinks = direct->sinks();
  parts_->writer = std::make_shared<spdlog::details::thread_pool>(kMostWaitingLines, 1);
  parts_->logger = std::make_shared<spdlog::async_logger>(
      direct->name(), sinks.begin(), sinks.end(), parts_->writer,
      spdlog::async_overflow_policy::overrun_oldest);
  parts_->logger->set_level(direct->level());
}

QueuedLog::~QueuedLog() {
  std::packaged_task<void()> drain([parts = std::move(parts_)]() mutable { parts.reset(); });
  const std::future<void> drained = drain.get_future();
  std::thread drainer(std::move(drain));
  if (drained.wait_for(kLongestWaitAtEnd) == std::future_status::ready) {
    drainer.join();
  } else {
    drainer.detach();
  }
}

void QueuedLog::Info(std::string_view line) {
  parts_->logger->info("{}", line);
}

void QueuedLog::Warn(std::string_view line) {
  parts_->logger->warn("{}", line);
}

}  // namespace tessera
