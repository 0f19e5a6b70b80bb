#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/operations.pb.h"

namespace tessera {

// One job's requests for checkpoints, which are answered in order. Clients see an answer only once
// it is durable, so that no crash can change it. Pure.
class OperationList {
 public:
  // Its number is size() + 1. One that is done counts as durable.
  void Add(const v1::Operation& operation);

  size_t size() const { return operations_.size(); }
  size_t answered() const { return answered_; }
  // For WorkerOrders.checkpoint_request.
  int64_t NewestOpen() const { return answered_ < size() ? static_cast<int64_t>(size()) : 0; }
  // `index` counts from 0.
  v1::Operation Show(size_t index, const std::string& waiting_for) const;

  // These return whether they answered any.
  bool Answer(const v1::CheckpointProgress& progress, const google::protobuf::Timestamp& time);
  // For a job that ends. `last` is null unless it holds all of the job's training.
  bool AnswerAll(const v1::Checkpoint* last, const std::string& why_not,
                 const google::protobuf::Timestamp& time);

  std::vector<v1::Operation> AnswersToStore() const;
  void MarkDurable(size_t answered) { durable_ = answered; }

 private:
  v1::Operation& CloseNext(const google::protobuf::Timestamp& time);

  std::vector<v1::Operation> operations_;
  size_t answered_ = 0;
  size_t durable_ = 0;
};

}  // namespace tessera
