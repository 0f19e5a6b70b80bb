#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "pipeline/comm/communicator.h"

namespace tessera {

// Passes everything on, and notes how many bytes each all-to-all moves.
class CountingGroup : public Communicator {
 public:
  explicit CountingGroup(Communicator& group)
      : Communicator(group.rank(), group.size()), group_(group) {}

  void AllToAll(Chunks sent, Chunks received, StreamHandle stream) override {
    sent_bytes.push_back(std::reduce(sent.bytes.begin(), sent.bytes.end()));
    received_bytes.push_back(std::reduce(received.bytes.begin(), received.bytes.end()));
    group_.AllToAll(sent, received, stream);
  }
  void AllReduce(float* values, int64_t count, StreamHandle stream) override {
    group_.AllReduce(values, count, stream);
  }
  void AllGather(const float* own, float* all, int64_t count, StreamHandle stream) override {
    group_.AllGather(own, all, count, stream);
  }
  void ReduceScatter(const float* all, float* own, int64_t count, StreamHandle stream) override {
    group_.ReduceScatter(all, own, count, stream);
  }

  std::vector<int64_t> sent_bytes;
  std::vector<int64_t> received_bytes;

 private:
  Communicator& group_;
};

}  // namespace tessera
