#include "tests/pipeline/train/lazy_device.h"

#include <cstring>
#include <deque>
#include <utility>

namespace tessera {
namespace {

// Everything runs on the thread that drives the streams, at the latest moment or at once.
class LazyStream;

class LazyEvent : public Event {
 public:
  void Synchronize() override;

  LazyStream* stream = nullptr;
  int64_t position = 0;
};

class LazyStream : public Stream {
 public:
  LazyStream(bool is_lazy, bool is_deaf) : is_lazy_(is_lazy), is_deaf_(is_deaf) {}

  void Run(Work work) override {
    waiting_.push_back(std::move(work));
    if (!is_lazy_) RunUpTo(End());
  }

  void Record(Event& event) override {
    static_cast<LazyEvent&>(event).stream = this;
    static_cast<LazyEvent&>(event).position = End();
  }

  void Wait(Event& event) override {
    if (is_deaf_) return;
    Run([recording = static_cast<LazyEvent&>(event)](StreamHandle) mutable {
      recording.Synchronize();
    });
  }

  void RunUpTo(int64_t position) {
    while (started_ < position) {
      const Work work = std::move(waiting_.front());
      waiting_.pop_front();
      ++started_;
      work(nullptr);
    }
  }

 private:
  int64_t End() const { return started_ + std::ssize(waiting_); }

  bool is_lazy_;
  bool is_deaf_;
  std::deque<Work> waiting_;
  int64_t started_ = 0;
};

void LazyEvent::Synchronize() {
  if (stream != nullptr) stream->RunUpTo(position);
}

}  // namespace

void* LazyDevice::Allocate(size_t bytes, Memory memory) {
  ++allocations_;
  allocated_bytes_ += bytes;
  // As a float it is not a number, and as an id or an offset it is negative.
  return std::memset(CpuDevice::Allocate(bytes, memory), 0xFF, bytes);
}

std::unique_ptr<Stream> LazyDevice::NewStream(StreamRole role) {
  return std::make_unique<LazyStream>(options_.lazy_roles[static_cast<size_t>(role)],
                                      options_.deaf_role == role);
}

std::unique_ptr<Event> LazyDevice::NewEvent() {
  return std::make_unique<LazyEvent>();
}

}  // namespace tessera
