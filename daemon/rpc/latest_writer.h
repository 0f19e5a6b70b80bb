#pragma once

#include <grpcpp/support/status.h>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace tessera {

// The writing half of a server stream in which each message replaces the one before it. A slow
// reader costs two messages of memory and no thread, and never holds up a writer. Thread-safe.
template <typename Reactor, typename Message>
class LatestWriter : public Reactor {
 public:
  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    in_flight_ = nullptr;
    if (!ok) {
      next_ = nullptr;
      if (!final_status_) final_status_ = grpc::Status::CANCELLED;
    }
    Advance();
  }

  void OnCancel() override { Close(grpc::Status::CANCELLED); }

 protected:
  void WriteLatest(std::shared_ptr<const Message> message) {
    const std::lock_guard lock(mutex_);
    if (final_status_) return;
    next_ = std::move(message);
    Advance();
  }

  // Ends the call after the latest message. The first status stands.
  void Close(grpc::Status status) {
    const std::lock_guard lock(mutex_);
    if (final_status_) return;
    final_status_ = std::move(status);
    Advance();
  }

  // gRPC allows no operation to begin once the call is finished.
  template <typename Incoming>
  void ReadUnlessClosed(Incoming* message) {
    const std::lock_guard lock(mutex_);
    if (!final_status_) this->StartRead(message);
  }

 private:
  void Advance() {
    if (in_flight_) return;
    if (next_) {
      in_flight_ = std::exchange(next_, nullptr);
      this->StartWrite(in_flight_.get());
    } else if (final_status_) {
      this->Finish(*final_status_);
    }
  }

  std::mutex mutex_;
  std::shared_ptr<const Message> in_flight_;
  std::shared_ptr<const Message> next_;
  std::optional<grpc::Status> final_status_;
};

}  // namespace tessera
