#pragma once

#include <memory>
#include <optional>

#include "daemon/rpc/address.h"
#include "daemon/rpc/rpc_error.h"
#include "proto/worker_service.pb.h"

namespace tessera {

// A worker's end of one WorkerService.Attend call, on a connection of its own. One thread may write
// while another reads.
class WorkerCall {
 public:
  // If the coordinator cannot be reached, the call has already ended. It reads WorkerCredentials()
  // anew, and throws RpcError with kUnauthenticated if they cannot be used.
  explicit WorkerCall(const HostPort& coordinator);
  ~WorkerCall();

  // Does nothing once the call has ended.
  void Write(const v1::WorkerStatus& status);
  // Waits for orders. Returns nothing once the call has ended.
  std::optional<v1::WorkerOrders> Read();
  // Ends the call. Safe from any thread.
  void Cancel();
  // Why the call ended. To be called once, after Read has returned nothing.
  RpcError Finish();

 private:
  struct Stream;
  std::unique_ptr<Stream> stream_;
};

}  // namespace tessera
