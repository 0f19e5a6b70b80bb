#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "daemon/rpc/client.h"
#include "daemon/rpc/server.h"

namespace tessera {

// A real server on a free loopback port, in a temporary folder, and a client of it.
class LocalCoordinator {
 public:
  explicit LocalCoordinator(const Deadlines& deadlines = {});
  ~LocalCoordinator();

  // Shuts the server down if it runs, and starts another on its port and its folder.
  void Restart();

  // A small valid job, which is not restarted.
  v1::CreateJobRequest Request(const std::string& name, int worker_count) const;
  // Returns the job's id.
  std::string Submit(const std::string& name, int worker_count) const;
  // Watches the job to its end.
  v1::Job AwaitEnd(const std::string& id) const;
  void AwaitStep(const std::string& id, int64_t step) const;
  void AwaitIdleWorkers(int count) const;

  std::filesystem::path folder;
  std::optional<Server> server;
  std::string address;
  std::optional<Client> client;

 private:
  Deadlines deadlines_;
};

// Throws std::runtime_error if `condition` is not true within a minute.
void Await(const std::function<bool()>& condition);

}  // namespace tessera
