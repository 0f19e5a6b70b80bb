#include "daemon/coordinator/operation_list.h"

#include <algorithm>

namespace tessera {
namespace {

// gRPC's codes.
constexpr int kAborted = 10;
constexpr int kUnavailable = 14;

void SetError(int code, const std::string& message, v1::Operation& operation) {
  operation.mutable_error()->set_code(code);
  operation.mutable_error()->set_message(message);
}

}  // namespace

void OperationList::Add(const v1::Operation& operation) {
  operations_.push_back(operation);
  if (operation.done()) durable_ = answered_ = size();
}

v1::Operation OperationList::Show(size_t index, const std::string& waiting_for) const {
  v1::Operation operation = operations_[index];
  if (index < durable_) return operation;
  operation.set_done(false);
  operation.clear_result();
  operation.mutable_metadata()->clear_end_time();
  operation.mutable_metadata()->set_waiting_for(waiting_for);
  return operation;
}

bool OperationList::Answer(const v1::CheckpointProgress& progress,
                           const google::protobuf::Timestamp& time) {
  const size_t before = answered_;
  const int64_t highest = std::max(progress.committed_request(), progress.failed_request());
  while (answered_ < size() && static_cast<int64_t>(answered_) < highest) {
    v1::Operation& operation = CloseNext(time);
    // Without an error, a later write has succeeded, and that will do.
    if (operation.metadata().number() <= progress.committed_request() || progress.error().empty()) {
      *operation.mutable_checkpoint() = progress.latest();
    } else {
      SetError(kUnavailable, "the checkpoint was not written: " + progress.error(), operation);
    }
  }
  return answered_ > before;
}

bool OperationList::AnswerAll(const v1::Checkpoint* last, const std::string& why_not,
                              const google::protobuf::Timestamp& time) {
  const size_t before = answered_;
  while (answered_ < size()) {
    v1::Operation& operation = CloseNext(time);
    if (last != nullptr) {
      *operation.mutable_checkpoint() = *last;
    } else {
      SetError(kAborted, why_not, operation);
    }
  }
  return answered_ > before;
}

std::vector<v1::Operation> OperationList::AnswersToStore() const {
  return {operations_.begin() + static_cast<ptrdiff_t>(durable_),
          operations_.begin() + static_cast<ptrdiff_t>(answered_)};
}

v1::Operation& OperationList::CloseNext(const google::protobuf::Timestamp& time) {
  v1::Operation& operation = operations_[answered_++];
  operation.set_done(true);
  *operation.mutable_metadata()->mutable_end_time() = time;
  return operation;
}

}  // namespace tessera
