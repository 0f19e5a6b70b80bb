#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>

#include "tests/pipeline/mock_gpu/mock_gpu.h"

using tessera::RequireRule;
using tessera::ThisGpu;

// Nonblocking: what a call asks for happens only once its state has been polled twice.
// NOLINTNEXTLINE(readability-identifier-naming): the name is NCCL's.
struct ncclComm {
  char id = 0;
  int rank = 0;
  int size = 0;
  std::vector<std::function<void()>> sends;
  std::vector<std::function<void()>> receives;
  int polls_left = 0;
};

namespace {

using Channel = std::tuple<char, int, int>;  // Communicator, sender and receiver.

std::mutex mail_mutex;
std::condition_variable mail_arrived;
std::map<Channel, std::deque<std::string>> mail;
thread_local int group_depth = 0;
thread_local ncclComm_t grouped = nullptr;

void Send(const ncclComm& comm, int peer, const void* data, size_t bytes) {
  const std::lock_guard lock(mail_mutex);
  mail[{comm.id, comm.rank, peer}].emplace_back(static_cast<const char*>(data), bytes);
  mail_arrived.notify_all();
}

void Receive(const ncclComm& comm, int peer, void* data, size_t bytes) {
  std::unique_lock lock(mail_mutex);
  std::deque<std::string>& letters = mail[{comm.id, peer, comm.rank}];
  mail_arrived.wait(lock, [&] { return !letters.empty(); });
  RequireRule(letters.front().size() == bytes, "a send and its receive differ in size");
  std::memcpy(data, letters.front().data(), bytes);
  letters.pop_front();
}

ncclResult_t Begin(ncclComm_t comm) {
  RequireRule(ThisGpu().unlaunched_collectives == 0, "a call came while another was in progress");
  ++ThisGpu().unlaunched_collectives;
  comm->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t AddToGroup(ncclComm_t comm, ncclDataType_t type, cudaStream_t stream) {
  RequireRule(group_depth > 0, "an ungrouped send or receive would deadlock");
  RequireRule(!stream->capture, "a collective was captured");
  grouped = comm;
  return type == ncclUint8 ? ncclSuccess : ncclInvalidArgument;
}

// Each peer gets the sum of the `count` floats at its rank times `stride`.
ncclResult_t Sum(const float* input, size_t stride, float* sums, size_t count, ncclComm_t comm,
                 cudaStream_t stream) {
  RequireRule(!stream->capture, "a collective was captured");
  for (int peer = 0; peer < comm->size; ++peer) {
    comm->sends.emplace_back(
        [=] { Send(*comm, peer, input + peer * stride, count * sizeof(float)); });
    comm->receives.emplace_back([=] {
      std::vector<float> terms(count);
      Receive(*comm, peer, terms.data(), count * sizeof(float));
      for (size_t index = 0; index < count; ++index) {
        sums[index] = peer == 0 ? terms[index] : sums[index] + terms[index];
      }
    });
  }
  return Begin(comm);
}

void RequireInPlaceOrApart(const float* own, const float* all, size_t count, const ncclComm& comm) {
  const bool is_apart = own + count <= all || own >= all + comm.size * count;
  RequireRule(is_apart || own == all + comm.rank * count, "buffers overlap, but not in place");
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<char> next = 0;
  id->internal[NCCL_UNIQUE_ID_BYTES - 1] = ++next;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  RequireRule(config->blocking == 0, "a blocking communicator cannot be aborted safely");
  ++ThisGpu().live_objects;
  *comm = new ncclComm{id.internal[NCCL_UNIQUE_ID_BYTES - 1], rank, size};
  return Begin(*comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = ncclSuccess;
  const bool is_due = comm->polls_left == 1;
  comm->polls_left = std::max(0, comm->polls_left - 1);
  if (is_due) {
    --ThisGpu().unlaunched_collectives;
    for (auto* transfers : {&comm->sends, &comm->receives}) {
      std::ranges::for_each(std::exchange(*transfers, {}), [](auto& transfer) { transfer(); });
    }
  }
  if (comm->polls_left > 0) *state = ncclInProgress;
  if (ThisGpu().network_is_down) *state = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (group_depth > 0) ++ThisGpu().grouped_aborts;
  --ThisGpu().live_objects;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  --group_depth;
  return grouped == nullptr ? ncclSuccess : Begin(std::exchange(grouped, nullptr));
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  comm->sends.emplace_back([=] { Send(*comm, peer, data, count); });
  return AddToGroup(comm, type, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  comm->receives.emplace_back([=] { Receive(*comm, peer, data, count); });
  return AddToGroup(comm, type, stream);
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat32 || operation != ncclSum) return ncclInvalidArgument;
  return Sum(static_cast<const float*>(input), /*stride=*/0, static_cast<float*>(output), count,
             comm, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat32 || operation != ncclSum) return ncclInvalidArgument;
  const auto* all = static_cast<const float*>(input);
  auto* own = static_cast<float*>(output);
  RequireInPlaceOrApart(own, all, count, *comm);
  return Sum(all, count, own, count, comm, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  RequireRule(!stream->capture, "a collective was captured");
  if (type != ncclFloat32) return ncclInvalidArgument;
  auto* all = static_cast<float*>(output);
  RequireInPlaceOrApart(static_cast<const float*>(input), all, count, *comm);
  for (int peer = 0; peer < comm->size; ++peer) {
    comm->sends.emplace_back([=] { Send(*comm, peer, input, count * sizeof(float)); });
    comm->receives.emplace_back(
        [=] { Receive(*comm, peer, all + peer * count, count * sizeof(float)); });
  }
  return Begin(comm);
}
