#include "daemon/worker/worker_log.h"

#include <spdlog/cfg/env.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "proto/message_text.h"

namespace tessera {
namespace {

constexpr size_t kTailLines = 10;
constexpr size_t kLongestLine = 400;

}  // namespace

std::function<std::string()> StartWorkerLog() {
  const auto console = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  const auto tail = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(kTailLines);
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("worker", spdlog::sinks_init_list{console, tail}));
  spdlog::set_pattern("%H:%M:%S.%e %l: %v");
  spdlog::cfg::load_env_levels();
  console->set_level(spdlog::get_level());
  spdlog::set_level(std::min(spdlog::get_level(), spdlog::level::info));

  return [tail] {
    std::string text;
    for (const std::string_view line : tail->last_formatted()) {
      if (!text.empty()) text += '\n';
      text += ToMessageText(line.substr(0, line.find_last_not_of('\n') + 1), kLongestLine);
    }
    return text;
  };
}

}  // namespace tessera
