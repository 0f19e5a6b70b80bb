#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "daemon/coordinator/deadlines.h"
#include "daemon/rpc/address.h"

namespace tessera {

struct ServerOptions {
  // HOST:PORT. Port 0 takes any free one.
  std::string listen = kDefaultCoordinatorAddress;
  // Made if need be. A job without an `out_dir` gets `jobs/ID` in it.
  std::filesystem::path state_dir;
  Deadlines deadlines;
};

// A coordinator behind a gRPC server, with health and reflection. It runs on threads of its own,
// which inherit the caller's signal mask, and logs through spdlog's default logger.
class Server {
 public:
  // Answers calls once this returns. Throws std::invalid_argument for a malformed address, and
  // std::runtime_error if the port or the folder cannot be had.
  explicit Server(const ServerOptions& options);
  // Calls Shutdown().
  ~Server();

  // HOST:PORT, with the port that was bound.
  const std::string& address() const;

  // Ends every live job (as cancelled if that was asked for, else as failed), writes their
  // `job.json`, tells their watchers and closes the port. Later calls do nothing.
  void Shutdown();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tessera
