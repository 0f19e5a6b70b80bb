#include "daemon/launcher/launch_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>
#include <sstream>
#include <utility>

namespace tessera {
namespace {

constexpr std::string_view kNoPython = "the workers are not Python programs";
constexpr std::string_view kNoFilters = "write the logs with --tee 3, and filter the files";

constexpr auto kFlags = std::to_array<LaunchFlag>({
    {"nproc-per-node", "N", "1", "Workers on this host: a number, gpu, cpu (one a core) or auto"},
    {"device", "KIND", "auto", "What the workers train on: auto, cpu or cuda"},
    {"nnodes", "N", "1", "Hosts in this launch, or MIN:MAX if they may come and go"},
    {"node-rank", "N", "0", "This host's place among them"},
    {"local-addr", "ADDRESS", "", "Where other hosts reach these workers"},
    {"standalone", "", "", "A launch of this host alone, whatever the rendezvous flags say"},
    {"master-addr", "ADDRESS", "127.0.0.1", "Becomes MASTER_ADDR"},
    {"master-port", "PORT", "29500", "Becomes MASTER_PORT"},
    {"rdzv-backend", "NAME", "static", "static or c10d"},
    {"rdzv-endpoint", "HOST:PORT", "", "Becomes MASTER_ADDR and MASTER_PORT"},
    {"rdzv-id", "ID", "none", "Tells this launch from others in the pool"},
    {"rdzv-conf", "LIST", "", "Has no effect: workers meet through the coordinator"},
    {"role", "NAME", "default", "Becomes ROLE_NAME"},
    {"no-python", "", "", "Has no effect: workers are never run through Python"},
    {"max-restarts", "N", "unlimited", "How often in a row each worker is replaced"},
    {"restart-backoff", "SECONDS", "1", "Before the second restart in a row; it then doubles"},
    {"max-restart-backoff", "SECONDS", "30", "The longest wait before a restart"},
    {"restart-recovery", "SECONDS", "60", "A worker that lives this long ends the row"},
    {"monitor-interval", "SECONDS", "0.1", "The longest time between looks at the workers"},
    {"shutdown-timeout", "SECONDS", "30",
     "The grace period: from a signal until workers are killed"},
    {"signals-to-handle", "LIST", "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
     "The signals on which workers checkpoint, and the launch ends"},
    {"bind-cores", "", "", "Bind each worker to its share of the cores"},
    {"numa-binding", "MODE", "", "exclusive: the same as --bind-cores, for CPU workers"},
    {"virtual-local-rank", "", "", "Show each worker only its own GPU, with LOCAL_RANK=0"},
    {"log-dir", "DIR", "", "Where log files go; by itself it means --tee 3"},
    {"redirects", "STREAMS", "0",
     "Into files only: 1 stdout, 2 stderr, 3 both; or by local rank, as in 0:1,1:3", false, 'r'},
    {"tee", "STREAMS", "0", "Into files and to the console, written like --redirects", false, 't'},
    {"local-ranks-filter", "LIST", "", "The local ranks whose logs reach the console"},
    {"log-line-prefix-template", "TEXT",
     "[rank${rank}]: ", "May hold ${rank}, ${local_rank} and ${role_name}"},
    {"module", "", "", kNoPython, true, 'm'},
    {"run-path", "", "", kNoPython, true},
    {"start-method", "NAME", "", kNoPython, true},
    {"logs-specs", "NAME", "", "logs follow --log-dir, --redirects and --tee", true},
    {"event-log-handler", "NAME", "", "the launcher's events go to standard error", true},
    {"duplicate-stdout-filters", "LIST", "", kNoFilters, true},
    {"duplicate-stderr-filters", "LIST", "", kNoFilters, true},
    {"print-completion", "SHELL", "", "there is no completion script", true},
});

const LaunchFlag& FlagNamed(const std::string& name) {
  const auto flag = std::ranges::find(kFlags, name, &LaunchFlag::name);
  if (flag == kFlags.end()) throw std::logic_error("the launcher has no flag --" + name);
  return *flag;
}

std::string VariableFor(std::string_view name) {
  std::string variable = "PET_";
  for (const char letter : name) {
    variable += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  }
  return variable;
}

template <typename Number>
std::optional<Number> Parse(std::string_view text, Number low, Number high) {
  Number value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_number = error == std::errc() && stop == text.data() + text.size();
  if (is_number && value >= low && value <= high) return value;
  return std::nullopt;
}

}  // namespace

std::span<const LaunchFlag> KnownLaunchFlags() {
  return kFlags;
}

std::vector<std::string> SplitAtCommas(std::string text) {
  std::erase(text, ' ');
  std::istringstream stream(text);
  std::vector<std::string> items;
  for (std::string item; std::getline(stream, item, ',');)
    items.push_back(item);
  return items;
}

LaunchFlags::LaunchFlags(std::map<std::string, std::string> command_line,
                         const Environment& environment)
    : values_(std::move(command_line)) {
  for (const LaunchFlag& flag : kFlags) {
    const std::string name(flag.name);
    const auto variable = environment.find(VariableFor(name));
    if (!IsGiven(name) && variable != environment.end() && !variable->second.empty()) {
      values_[name] = variable->second;
      variables_[name] = variable->first;
    }
    const bool is_used = flag.value_name.empty() ? IsOn(name) : IsGiven(name);
    if (flag.refused && is_used) {
      throw Error(name, fmt::format("not supported; {}. Leave it out.", flag.help));
    }
  }
}

std::string LaunchFlags::Text(const std::string& name) const {
  return IsGiven(name) ? values_.at(name) : std::string(FlagNamed(name).fallback);
}

bool LaunchFlags::IsOn(const std::string& name) const {
  return IsGiven(name) && Integer(name, 0, 1) == 1;
}

int LaunchFlags::Integer(const std::string& name, int low, int high) const {
  return IntegerIn(name, Text(name), low, high);
}

int LaunchFlags::IntegerIn(const std::string& name, std::string_view part, int low,
                           int high) const {
  if (const std::optional<int> value = Parse(part, low, high)) return *value;
  throw Error(name, fmt::format("give a whole number from {} to {}, not \"{}\".", low, high, part));
}

std::chrono::milliseconds LaunchFlags::Duration(const std::string& name) const {
  const std::optional<double> seconds = Parse(Text(name), 0.0, 1e6);
  if (!seconds) throw Error(name, "give a number of seconds from 0 to 1000000.");
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(*seconds));
}

std::invalid_argument LaunchFlags::Error(const std::string& name,
                                         std::string_view cause_and_remedy) const {
  std::string given = "--" + name;
  if (variables_.contains(name)) {
    given = fmt::format("{}={}", variables_.at(name), Text(name));
  } else if (!FlagNamed(name).value_name.empty()) {
    given += " " + Text(name);
  }
  return std::invalid_argument(fmt::format("{}: {}", given, cause_and_remedy));
}

}  // namespace tessera
