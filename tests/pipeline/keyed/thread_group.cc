#include "tests/pipeline/keyed/thread_group.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace tessera {
namespace {

struct Mailboxes {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, int>, std::deque<std::string>> queues;  // By sender and receiver.
  std::exception_ptr failure;
};

class ThreadCommunicator : public Communicator {
 public:
  ThreadCommunicator(int rank, int size, Mailboxes& mail) : Communicator(rank, size), mail_(mail) {}

  void AllToAll(Chunks sent, Chunks received, StreamHandle /*stream*/) override {
    std::unique_lock lock(mail_.mutex);
    const auto* source = static_cast<const char*>(sent.data);
    for (int peer = 0; peer < size(); source += sent.bytes[peer++]) {
      mail_.queues[{rank(), peer}].emplace_back(source, sent.bytes[peer]);
    }
    mail_.changed.notify_all();
    auto* target = static_cast<char*>(received.data);
    for (int peer = 0; peer < size(); ++peer) {
      std::deque<std::string>& queue = mail_.queues[{peer, rank()}];
      mail_.changed.wait(lock, [&] { return !queue.empty() || mail_.failure; });
      if (mail_.failure) throw std::runtime_error("another rank has failed");
      if (std::ssize(queue.front()) != received.bytes[peer]) throw std::logic_error("sizes differ");
      target = std::ranges::copy(queue.front(), target).out;
      queue.pop_front();
    }
  }

  void AllReduce(float*, int64_t, StreamHandle) override { Refuse(); }
  void AllGather(const float*, float*, int64_t, StreamHandle) override { Refuse(); }
  void ReduceScatter(const float*, float*, int64_t, StreamHandle) override { Refuse(); }

 private:
  static void Refuse() { throw std::logic_error("key maps need only all-to-all"); }

  Mailboxes& mail_;
};

}  // namespace

void RunThreadGroup(int size, const std::function<void(Communicator&)>& rank) {
  Mailboxes mail;
  const auto run = [&](int index) {
    try {
      ThreadCommunicator group(index, size, mail);
      rank(group);
    } catch (...) {
      const std::lock_guard lock(mail.mutex);
      if (!mail.failure) mail.failure = std::current_exception();
      mail.changed.notify_all();
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int index = 0; index < size; ++index) {
    threads.emplace_back(run, index);
  }
  threads.clear();
  if (mail.failure) std::rethrow_exception(mail.failure);
}

}  // namespace tessera
