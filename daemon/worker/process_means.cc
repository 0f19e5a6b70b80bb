#include "daemon/worker/process_means.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <stdexcept>
#include <utility>

namespace tessera {

ProcessMeans::ProcessMeans(MeansOptions options, std::function<void()> on_end)
    : options_(std::move(options)), on_end_(std::move(on_end)) {
  store_socket_.emplace(options_.address);
}

void ProcessMeans::Start(const v1::WorkerOrders& orders) {
  Listen();
  const PeerEndpoint endpoint{options_.address, store_socket_->Release()};
  store_socket_.reset();
  job_.emplace(options_.runner, orders, endpoint, on_end_);
}

HostPort ProcessMeans::Listen() {
  if (!store_socket_) store_socket_.emplace(options_.address);
  return store_socket_->address();
}

void ProcessMeans::MoveToward(const std::string& peer) {
  if (!options_.may_move || !IsLoopback(options_.address)) return;
  try {
    options_.address = LocalAddressToward({peer, kDefaultCoordinatorPort});
    store_socket_.reset();
    spdlog::info("listening at {} from now on, since the pool spans machines", options_.address);
  } catch (const std::runtime_error& error) {
    spdlog::warn("staying at {}: {}", options_.address, error.what());
  }
}

// The second counter also sees files that are mapped.
int64_t ProcessMeans::CountBytesRead() {
  std::ifstream counters("/proc/self/io");
  int64_t total = 0;
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name == "rchar:" || name == "read_bytes:") total += count;
  }
  return total;
}

void ProcessMeans::Log(const std::string& line) {
  spdlog::info("{}", line);
}

}  // namespace tessera
