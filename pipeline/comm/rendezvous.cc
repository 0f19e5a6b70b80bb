// The one file that includes c10d, whose headers are slow to compile.

#include "pipeline/comm/rendezvous.h"

#include <ATen/ops/from_blob.h>
#include <unistd.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "pipeline/comm/peer_error.h"

namespace tessera {
namespace {

// The most that one round of an all-gather or a reduce-scatter sends, to all peers together.
constexpr int64_t kRoundFloats = int64_t{1} << 19;

// Gloo's messages start with a place in its source and end with advice for Python users.
std::string Cause(const std::exception& error) {
  std::string text = error.what();
  text = text.substr(0, text.find('\n'));
  text = text.substr(0, text.find(". This is typically"));
  const size_t place_end = text.starts_with('[') ? text.find("] ") : std::string::npos;
  return place_end == std::string::npos ? text : text.substr(place_end + 2);
}

template <typename Action>
void WithPeers(const char* what, const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    throw PeerError(std::string("another worker left or did not answer within "
                                "parallel.timeout_seconds, during ") +
                    what + " (" + Cause(error) + ")");
  }
}

at::Tensor AsTensor(Chunks chunks) {
  const int64_t bytes = std::reduce(chunks.bytes.begin(), chunks.bytes.end());
  // Gloo takes a null pointer for a mistake, also where nothing is to be sent.
  static char nothing = 0;
  return at::from_blob(bytes == 0 ? &nothing : chunks.data, {bytes}, at::kByte);
}

class GlooCommunicator : public Communicator {
 public:
  explicit GlooCommunicator(c10::intrusive_ptr<c10d::Backend> group)
      : Communicator(group->getRank(), group->getSize()), group_(std::move(group)) {}

  void AllToAll(Chunks sent, Chunks received, StreamHandle /*stream*/) override {
    Exchange(sent, received, "an all-to-all");
  }

  void AllReduce(float* values, int64_t count, StreamHandle /*stream*/) override {
    if (count == 0) return;
    std::vector<at::Tensor> tensors = {at::from_blob(values, {count}, at::kFloat)};
    WithPeers("an all-reduce", [&] { group_->allreduce(tensors)->wait(); });
  }

  // Gloo's own all-gather would allocate a second `all` in every call.
  void AllGather(const float* own, float* all, int64_t count, StreamHandle /*stream*/) override {
    float* own_part = all + rank() * count;
    if (own != own_part) std::copy_n(own, count, own_part);
    InRounds(
        count, "an all-gather", [&](int /*peer*/) { return own_part; },
        [&](int peer, const float* arrived, int64_t first, int64_t length) {
          std::copy_n(arrived, length, all + peer * count + first);
        });
  }

  // Gloo's own is an all-reduce for each rank. This one adds the peers' terms in rank order.
  void ReduceScatter(const float* all, float* own, int64_t count,
                     StreamHandle /*stream*/) override {
    const float* own_part = all + rank() * count;
    if (own != own_part) std::copy_n(own_part, count, own);
    InRounds(
        count, "a reduce-scatter", [&](int peer) { return all + peer * count; },
        [&](int /*peer*/, const float* arrived, int64_t first, int64_t length) {
          std::transform(arrived, arrived + length, own + first, own + first, std::plus());
        });
  }

 private:
  void Exchange(Chunks sent, Chunks received, const char* what) {
    at::Tensor input = AsTensor(sent);
    at::Tensor output = AsTensor(received);
    std::vector<int64_t> input_sizes(sent.bytes.begin(), sent.bytes.end());
    std::vector<int64_t> output_sizes(received.bytes.begin(), received.bytes.end());
    WithPeers(what,
              [&] { group_->alltoall_base(output, input, output_sizes, input_sizes)->wait(); });
  }

  // Sends each other rank the `count` floats at source(peer), and hands what arrives to `take`.
  template <typename Source, typename Take>
  void InRounds(int64_t count, const char* what, const Source& source, const Take& take) {
    const int64_t peers = size() - 1;
    const int64_t longest = std::min(count, std::max<int64_t>(1, kRoundFloats / peers));
    sent_.resize(std::max<size_t>(sent_.size(), peers * longest));
    received_.resize(sent_.size());
    for (int64_t first = 0; first < count; first += longest) {
      const int64_t length = std::min(longest, count - first);
      const auto offset_of = [&](int peer) { return (peer < rank() ? peer : peer - 1) * length; };
      std::vector<int64_t> bytes(size(), length * sizeof(float));
      bytes[rank()] = 0;
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) std::copy_n(source(peer) + first, length, &sent_[offset_of(peer)]);
      }
      Exchange({sent_.data(), bytes}, {received_.data(), bytes}, what);
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) take(peer, &received_[offset_of(peer)], first, length);
      }
    }
  }

  c10::intrusive_ptr<c10d::Backend> group_;
  std::vector<float> sent_;
  std::vector<float> received_;
};

c10::intrusive_ptr<c10d::Store> OpenStore(const RendezvousOptions& options) {
  const size_t colon = options.store_address.rfind(':');
  std::string host = options.store_address.substr(0, colon);
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  c10d::TCPStoreOptions store;
  store.port = std::stoi(options.store_address.substr(colon + 1));
  store.isServer = options.rank == 0;
  store.waitWorkers = false;
  store.timeout = options.timeout;
  if (store.isServer) store.masterListenFd = options.store_socket;
  return c10::make_intrusive<c10d::PrefixStore>(options.attempt,
                                                c10::make_intrusive<c10d::TCPStore>(host, store));
}

}  // namespace

struct Rendezvous::State {
  RendezvousOptions options;
  c10::intrusive_ptr<c10d::Store> store;  // Null in a job of one rank.
  int groups = 0;
};

Rendezvous::Rendezvous(RendezvousOptions options)
    : state_(std::make_unique<State>(std::move(options))) {
  const RendezvousOptions& own = state_->options;
  const bool serves_store = own.rank == 0 && own.size > 1;
  if (!serves_store && own.store_socket >= 0) close(own.store_socket);
  if (own.size > 1) WithPeers("the rendezvous", [&] { state_->store = OpenStore(own); });
}

Rendezvous::~Rendezvous() = default;

std::unique_ptr<Communicator> Rendezvous::NewGroup() {
  std::vector<int> everyone(state_->options.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  return NewGroup(everyone);
}

std::unique_ptr<Communicator> Rendezvous::NewGroup(const std::vector<int>& members) {
  const std::string name = std::to_string(state_->groups++) + "-" + std::to_string(members.front());
  if (members.size() == 1) return NewSoloCommunicator();
  const RendezvousOptions& own = state_->options;
  const auto place = static_cast<int>(std::ranges::find(members, own.rank) - members.begin());
  const auto gloo = c10d::ProcessGroupGloo::Options::create(own.timeout);
  gloo->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(own.local_address));
  gloo->threads = 1;
  const auto store = c10::make_intrusive<c10d::PrefixStore>("group-" + name, state_->store);
  c10::intrusive_ptr<c10d::Backend> group;
  WithPeers("the rendezvous", [&] {
    group = c10::make_intrusive<c10d::ProcessGroupGloo>(store, place, std::ssize(members), gloo);
  });
  return std::make_unique<GlooCommunicator>(std::move(group));
}

void Rendezvous::Leave() {
  if (!state_->store) return;
  c10d::Store& store = *state_->store;
  const RendezvousOptions& own = state_->options;
  WithPeers("the job's end", [&] {
    if (store.add("arrived", 1) == own.size) store.set("all-arrived", "");
    store.wait({"all-arrived"});
    // The store goes with rank 0, which therefore leaves last. `set` needs no reply.
    store.set("left-" + std::to_string(own.rank), "");
    for (int rank = 1; own.rank == 0 && rank < own.size; ++rank) {
      store.wait({"left-" + std::to_string(rank)});
    }
  });
}

}  // namespace tessera
