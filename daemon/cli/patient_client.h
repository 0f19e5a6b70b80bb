#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "daemon/cli/commands.h"
#include "daemon/rpc/client.h"

namespace tessera {

// A command's way to its coordinator, which rides out lost replies and the coordinator's restart.
// It gives up, with an RpcError, once the coordinator has been away for --reconnect-timeout.
class PatientClient {
 public:
  // Throws RpcError at once if no coordinator answers, since a wrong address is then more likely
  // than a restart.
  explicit PatientClient(const Arguments& arguments);

  // `call` takes a Client, and must be safe to repeat.
  template <typename Function>
  auto Call(Function call) {
    while (true) {
      try {
        auto result = call(client_);
        NoteAnswer();
        return result;
      } catch (const RpcError& error) {
        PauseOrThrow(error);
      }
    }
  }

  // These two return nothing if Ctrl-C ends the wait.

  // Shows `is_enough` each state of the job, and returns the first that is enough or final.
  std::optional<v1::Job> Watch(const std::string& job_id,
                               const std::function<bool(const v1::Job&)>& is_enough);
  // Returns it once it is done.
  std::optional<v1::Operation> Await(v1::Operation operation);

 private:
  using Clock = std::chrono::steady_clock;

  void NoteAnswer();
  void PauseOrThrow(const RpcError& error);

  const Client client_;
  const std::chrono::duration<double> patience_;
  std::optional<Clock::time_point> away_since_;
};

// Whether the call may or may not have arrived, and another try may succeed.
bool IsOutage(const RpcError& error);

// For a request that may be repeated: the one from --request-id, or a new one.
std::string RequestIdOf(const Arguments& arguments);

}  // namespace tessera
