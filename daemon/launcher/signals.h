#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace tessera {

// Such as "SIGTERM".
std::string SignalName(int signal);
// Takes "SIGTERM" or "TERM".
std::optional<int> SignalNamed(std::string_view name);

// Turns signals into calls on a thread of its own, where anything may be done. A SIGHUP that was
// ignored at the start, as under nohup, stays ignored. Only one listener may exist at a time.
class SignalListener {
 public:
  // `on_signal` must not throw.
  SignalListener(const std::vector<int>& signals, std::function<void(int)> on_signal);
  // Waits for a call in progress, and gives the signals their former handling.
  ~SignalListener();

 private:
  std::vector<std::pair<int, struct sigaction>> former_actions_;
  std::thread thread_;
};

enum class Urgency { kGraceful, kAtOnce };

// Calls `on_request` for the first of the signals, and with kAtOnce for later ones. Signals in
// quick succession count as one, since `timeout` and systemd send several for one request.
SignalListener ListenForShutdown(const std::vector<int>& signals,
                                 std::function<void(int signal, Urgency urgency)> on_request);

}  // namespace tessera
