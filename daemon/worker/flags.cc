#include "daemon/worker/flags.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <stdexcept>

#include "version.h"

namespace tessera {
namespace {

std::chrono::milliseconds ParseShutdownTimeout(const std::string& text) {
  constexpr double kLongest = 1e9;
  double seconds = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end ||
      !(seconds >= 0 && seconds <= kLongest)) {
    throw std::invalid_argument("--shutdown-timeout or TESSERA_SHUTDOWN_TIMEOUT is \"" + text +
                                "\", but must be a number of seconds.");
  }
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

std::optional<WorkerFlags> ParseWorkerFlags(int argc, char** argv) {
  constexpr int kMostThreads = 4096;
  WorkerFlags flags;
  CLI::App app(
      "Joins a coordinator's pool and trains the jobs that it is given. Usually started "
      "by `tessera launch` or `torchrun --no-python`.",
      "tessera-worker");
  app.set_version_flag("--version", std::string("tessera-worker ") + kVersion);
  app.add_option("--coordinator", flags.coordinator, "The coordinator to wait for and join")
      ->type_name("HOST:PORT")
      ->envname("TESSERA_COORDINATOR")
      ->capture_default_str();
  app.add_option("--device", flags.device, "What to train on; auto is cuda if there is a GPU")
      ->type_name("auto|cpu|cuda")
      ->envname("TESSERA_DEVICE")
      ->capture_default_str();
  app.add_option("--threads", flags.threads,
                 "CPU threads; default: OMP_NUM_THREADS, or the CPUs that it may run on")
      ->type_name("N")
      ->check(CLI::Range(1, kMostThreads));
  app.add_option("--address", flags.address,
                 "Where other workers reach this one; default: its address on the route to the "
                 "coordinator")
      ->type_name("IP")
      ->envname("TESSERA_LOCAL_ADDR");
  std::string shutdown_timeout = "30";
  app.add_option("--shutdown-timeout", shutdown_timeout,
                 "How long its job may take to checkpoint and stop after SIGTERM")
      ->type_name("SECONDS")
      ->envname("TESSERA_SHUTDOWN_TIMEOUT")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(std::string(error.what()) + ". See tessera-worker --help.");
  }
  // CLI11's own checks drop a bad value from the environment without a word.
  if (flags.device != "auto" && flags.device != "cpu" && flags.device != "cuda") {
    throw std::invalid_argument("--device or TESSERA_DEVICE is \"" + flags.device +
                                "\", but must be auto, cpu or cuda.");
  }
  flags.shutdown_timeout = ParseShutdownTimeout(shutdown_timeout);
  return flags;
}

}  // namespace tessera
