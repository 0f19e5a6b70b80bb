#include "daemon/coordinator/errands.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace tessera {
namespace {

constexpr int kMostThreads = 64;
constexpr auto kLongestWaitAtEnd = std::chrono::seconds(5);

}  // namespace

struct Errands::Board {
  void WorkUntilEmpty() {
    std::unique_lock lock(mutex);
    while (!waiting.empty()) {
      std::function<Event()> work = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      Deliver(std::exchange(work, nullptr)());
      lock.lock();
    }
    --threads;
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
  if (board_->threads == kMostThreads) return;
  std::thread([board = board_] { board->WorkUntilEmpty(); }).detach();
  ++board_->threads;
}

}  // namespace tessera
