#include "daemon/launcher/signals.h"

#include <array>
#include <chrono>

#include "daemon/launcher/file_descriptor.h"

namespace tessera {
namespace {

constexpr auto kNames = std::to_array<std::pair<int, std::string_view>>({
    {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
    {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
    {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
    {SIGSTOP, "STOP"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"},
});

constexpr char kEndOfSignals = 0;
constexpr std::chrono::milliseconds kOneRequest{100};

// Never closed, since a handler may still be running on another thread when a listener ends.
const Pipe& SignalPipe() {
  static const Pipe* const pipe = [] {
    const auto* made = new Pipe;
    fcntl(made->writer.get(), F_SETFL, O_NONBLOCK);
    return made;
  }();
  return *pipe;
}

void Enqueue(int signal) {
  const int saved_errno = errno;
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = write(SignalPipe().writer.get(), &byte, 1);
  errno = saved_errno;
}

}  // namespace

std::string SignalName(int signal) {
  for (const auto& [number, name] : kNames) {
    if (number == signal) return "SIG" + std::string(name);
  }
  return "signal " + std::to_string(signal);
}

std::optional<int> SignalNamed(std::string_view name) {
  if (name.starts_with("SIG")) name.remove_prefix(3);
  for (const auto& [number, known_name] : kNames) {
    if (known_name == name) return number;
  }
  return std::nullopt;
}

SignalListener::SignalListener(const std::vector<int>& signals,
                               std::function<void(int)> on_signal) {
  thread_ = std::thread([reader = SignalPipe().reader.get(), on_signal = std::move(on_signal)] {
    char signal = kEndOfSignals;
    while (TEMP_FAILURE_RETRY(read(reader, &signal, 1)) == 1 && signal != kEndOfSignals) {
      on_signal(signal);
    }
  });
  struct sigaction action = {};
  action.sa_handler = Enqueue;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) {
    struct sigaction former = {};
    sigaction(signal, nullptr, &former);
    if (signal == SIGHUP && former.sa_handler == SIG_IGN) continue;
    former_actions_.emplace(former_actions_.begin(), signal, former);
    sigaction(signal, &action, nullptr);
  }
}

SignalListener::~SignalListener() {
  for (const auto& [signal, former] : former_actions_)
    sigaction(signal, &former, nullptr);
  Enqueue(kEndOfSignals);
  thread_.join();
}

SignalListener ListenForShutdown(const std::vector<int>& signals,
                                 std::function<void(int signal, Urgency urgency)> on_request) {
  using Clock = std::chrono::steady_clock;
  auto on_signal = [on_request = std::move(on_request),
                    first = std::optional<Clock::time_point>()](int signal) mutable {
    if (!first) {
      first = Clock::now();
      on_request(signal, Urgency::kGraceful);
    } else if (Clock::now() - *first > kOneRequest) {
      on_request(signal, Urgency::kAtOnce);
    }
  };
  return {signals, std::move(on_signal)};
}

}  // namespace tessera
