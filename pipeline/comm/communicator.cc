#include "pipeline/comm/communicator.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tessera {
namespace {

class SoloCommunicator : public Communicator {
 public:
  SoloCommunicator() : Communicator(0, 1) {}

  void AllToAll(Chunks sent, Chunks received, StreamHandle /*stream*/) override {
    if (sent.bytes[0] > 0) std::memcpy(received.data, sent.data, sent.bytes[0]);
  }

  void AllReduce(float* /*values*/, int64_t /*count*/, StreamHandle /*stream*/) override {}

  void AllGather(const float* own, float* all, int64_t count, StreamHandle /*stream*/) override {
    if (own != all) std::copy_n(own, count, all);
  }

  void ReduceScatter(const float* all, float* own, int64_t count,
                     StreamHandle /*stream*/) override {
    if (own != all) std::copy_n(all, count, own);
  }
};

}  // namespace

std::unique_ptr<Communicator> NewSoloCommunicator() {
  return std::make_unique<SoloCommunicator>();
}

std::vector<std::string> ExchangeMessages(Communicator& group,
                                          const std::vector<std::string>& messages) {
  std::string sent;
  std::vector<int64_t> sent_bytes;
  for (const std::string& message : messages) {
    sent += message;
    sent_bytes.push_back(std::ssize(message));
  }
  std::vector<int64_t> received_bytes(group.size());
  const std::vector<int64_t> one_size_each(group.size(), sizeof(int64_t));
  group.AllToAll({sent_bytes.data(), one_size_each}, {received_bytes.data(), one_size_each},
                 nullptr);

  std::string received(std::reduce(received_bytes.begin(), received_bytes.end()), '\0');
  group.AllToAll({sent.data(), sent_bytes}, {received.data(), received_bytes}, nullptr);
  std::vector<std::string> replies;
  size_t offset = 0;
  for (const int64_t bytes : received_bytes) {
    replies.push_back(received.substr(offset, bytes));
    offset += bytes;
  }
  return replies;
}

std::vector<std::string> AllGather(Communicator& group, const std::string& message) {
  return ExchangeMessages(group, std::vector<std::string>(group.size(), message));
}

}  // namespace tessera
