#pragma once

#include <grpcpp/impl/service_type.h>

#include <mutex>
#include <set>

namespace tessera {

// grpc.health.v1.Health, which needs no token. gRPC takes in a whole request, of any size, before
// it applies its limit, so this service reads none: whatever service a caller names, it hears of
// the server as a whole.
class HealthService final : public grpc::Service {
 public:
  HealthService();

  // Answers NOT_SERVING from now on, and ends the watches with that.
  void StopServing();

 private:
  class Call;

  std::mutex mutex_;
  bool is_serving_ = true;
  std::set<Call*> watches_;
};

}  // namespace tessera
