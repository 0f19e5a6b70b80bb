#include "daemon/cli/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <memory>
#include <mutex>

#include "daemon/cli/terminal.h"

namespace tessera {
namespace {

class NoteSink : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    // On one line, so that a job's error cannot pass for further entries.
    PrintNote(Printable({line.data(), line.size()}));
  }
  void flush_() override {}
};

}  // namespace

void StartLogging(LogDetail detail) {
  const auto logger = std::make_shared<spdlog::logger>("", std::make_shared<NoteSink>());
  logger->set_formatter(std::make_unique<spdlog::pattern_formatter>(
      "%Y-%m-%d %H:%M:%S.%e %v", spdlog::pattern_time_type::local, /*eol=*/""));
  logger->set_level(detail == LogDetail::kEvents ? spdlog::level::info : spdlog::level::warn);
  spdlog::set_default_logger(logger);
}

SupervisorEvents PrintingSupervisorEvents() {
  const auto print_note = [](const std::string& note) { PrintNote("tessera: " + note); };
  const auto print_line = [](LogStream stream, const std::string& line) {
    if (stream == LogStream::kOut) {
      PrintResult(line);
    } else {
      PrintNote(line);
    }
  };
  return {.on_line = print_line, .on_note = print_note, .on_loss = print_note};
}

}  // namespace tessera
