#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace tessera {

// Many workers in one process, in launches of eight. Each has the real WorkerLogic and a connection
// of its own, and pretends to train ten steps a second until it is stopped.
class WorkerCrowd {
 public:
  WorkerCrowd(const std::string& coordinator, int size);
  ~WorkerCrowd();

  int64_t statuses_sent() const;
  int calls_ended() const;

 private:
  class Member;

  std::vector<std::unique_ptr<Member>> members_;
  std::jthread pacer_;
};

}  // namespace tessera
