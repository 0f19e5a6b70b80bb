#include "daemon/launcher/log_relay.h"

#include <array>
#include <utility>

namespace tessera {
namespace {

// Enough to empty a pipe, yet a child that never stops writing cannot hold up its supervisor.
constexpr int kReadsPerPump = 8;

}  // namespace

LogRelay::LogRelay(FileDescriptor reader, const std::filesystem::path& file,
                   std::function<void(std::string_view)> on_line)
    : reader_(std::move(reader)), on_line_(std::move(on_line)) {
  fcntl(reader_.get(), F_SETFL, O_NONBLOCK);
  if (file.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(file.parent_path(), error);
  if (!error) {
    file_.open(file, std::ios::binary | std::ios::app);
    if (!file_) error.assign(errno, std::generic_category());
  }
  if (error) throw std::system_error(error, "cannot write the log " + file.string());
}

void LogRelay::Pump() {
  std::array<char, 16 << 10> buffer;
  for (int reads = 0; reads < kReadsPerPump && reader_.is_open(); ++reads) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(reader_.get(), buffer.data(), buffer.size()));
    if (size < 0 && errno == EAGAIN) return;
    if (size > 0) {
      Consume(std::string_view(buffer.data(), size));
    } else {
      reader_.Close();
    }
  }
}

void LogRelay::Finish() {
  Pump();
  if (!line_.empty()) on_line_(std::exchange(line_, {}));
}

void LogRelay::Consume(std::string_view bytes) {
  if (file_.is_open() && !(file_ << bytes << std::flush)) {
    file_.close();
    on_line_("(the log file is cut off here, since writing to it failed)");
  }
  for (const char byte : bytes) {
    if (byte == '\n' || line_.size() == kMaxLineBytes) on_line_(std::exchange(line_, {}));
    if (byte != '\n') line_ += byte;
  }
}

}  // namespace tessera
