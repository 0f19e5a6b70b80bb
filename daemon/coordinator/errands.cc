#include "daemon/coordinator/errands.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace tessera {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostWorkingThreads = 64;
constexpr int kMostThreads = 4096;
// If no errand begins for this long although some wait, the threads count as hung.
constexpr auto kLongestStandstill = std::chrono::seconds(2);
constexpr auto kLongestWaitAtEnd = std::chrono::seconds(5);

}  // namespace

struct Errands::Board : std::enable_shared_from_this<Board> {
  // Needs the lock. Returns false if there may be no more.
  bool AddThread() {
    if (threads - hung_threads >= kMostWorkingThreads || threads == kMostThreads) return false;
    std::thread([board = shared_from_this()] { board->WorkUntilEmpty(); }).detach();
    ++threads;
    last_move = Clock::now();
    return true;
  }

  void WorkUntilEmpty() {
    std::unique_lock lock(mutex);
    while (!waiting.empty()) {
      std::function<Event()> work = std::move(waiting.front());
      waiting.pop_front();
      last_move = Clock::now();
      lock.unlock();
      Deliver(std::exchange(work, nullptr)());
      lock.lock();
    }
    --threads;
    hung_threads = std::min(hung_threads, threads);
    thread_ended.notify_all();
  }

  void Deliver(const Event& result) {
    const std::lock_guard lock(delivery_mutex);
    if (deliver) deliver(result);
  }

  std::mutex mutex;
  std::condition_variable thread_ended;
  std::deque<std::function<Event()>> waiting;
  int threads = 0;
  int hung_threads = 0;
  Clock::time_point last_move;

  // Apart from the other, since a delivery may start an errand.
  std::mutex delivery_mutex;
  std::function<void(const Event&)> deliver;
};

Errands::Errands(std::function<void(const Event&)> deliver) : board_(std::make_shared<Board>()) {
  board_->deliver = std::move(deliver);
}

Errands::~Errands() {
  {
    const std::lock_guard lock(board_->delivery_mutex);
    board_->deliver = nullptr;
  }
  std::unique_lock lock(board_->mutex);
  board_->waiting.clear();
  board_->thread_ended.wait_for(lock, kLongestWaitAtEnd, [&] { return board_->threads == 0; });
}

void Errands::Start(std::function<Event()> work) {
  const std::lock_guard lock(board_->mutex);
  board_->waiting.push_back(std::move(work));
  board_->AddThread();
}

void Errands::Tend() {
  const std::lock_guard lock(board_->mutex);
  if (board_->waiting.empty() || Clock::now() - board_->last_move < kLongestStandstill) return;
  board_->hung_threads = board_->threads;
  for (size_t added = 0; added < board_->waiting.size(); ++added) {
    if (!board_->AddThread()) return;
  }
}

}  // namespace tessera
