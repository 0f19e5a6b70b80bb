#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/operands.h"

namespace tessera {

// One side of an all-to-all: a chunk for each rank, one after another in rank order.
struct Chunks {
  void* data = nullptr;
  std::span<const int64_t> bytes;
};

// Collectives over a group of a job's ranks, on raw buffers. rank() is the place in the group.
//
// Every rank makes the same calls in the same order, with sizes that match, from one thread at a
// time. Over the host's memory a call has finished when it returns, and `stream` is ignored. Over
// a GPU's memory it is only enqueued. A peer that has gone or is too late gives a PeerError.
class Communicator {
 public:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  virtual void AllToAll(Chunks sent, Chunks received, StreamHandle stream) = 0;
  // Leaves the same sums, bit for bit, on every rank.
  virtual void AllReduce(float* values, int64_t count, StreamHandle stream) = 0;

  // In these two, `all` has `count` floats for each rank, in rank order. `own` is either this
  // rank's part of it, or lies apart.
  virtual void AllGather(const float* own, float* all, int64_t count, StreamHandle stream) = 0;
  // Sums every rank's part for this one. The same ranks and values give the same bits.
  virtual void ReduceScatter(const float* all, float* own, int64_t count, StreamHandle stream) = 0;

 private:
  int rank_;
  int size_;
};

// For a group of one rank. It serves a GPU too, as long as nothing is to be copied.
std::unique_ptr<Communicator> NewSoloCommunicator();

// Sends `messages[r]` to rank r, and returns what each rank sent here. Host memory only.
std::vector<std::string> ExchangeMessages(Communicator& group,
                                          const std::vector<std::string>& messages);

// Returns every rank's message. Host memory only.
std::vector<std::string> AllGather(Communicator& group, const std::string& message);

}  // namespace tessera
