#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>

#include "daemon/launcher/file_descriptor.h"

namespace tessera {

// Cuts what a child writes into a pipe into whole lines, so that no two children's lines mix.
class LogRelay {
 public:
  // A line that grows past this is passed on in pieces.
  static constexpr size_t kMaxLineBytes = size_t{64} << 10;

  // `on_line` gets each line without its end. Unless `file` is empty, the bytes also go there.
  LogRelay(FileDescriptor reader, const std::filesystem::path& file,
           std::function<void(std::string_view)> on_line);

  // To poll; negative once all writers have closed the pipe.
  int descriptor() const { return reader_.get(); }

  // Passes on what has arrived, without waiting for more.
  void Pump();
  // Pumps once more, and passes on a last line that has no end.
  void Finish();

 private:
  void Consume(std::string_view bytes);

  FileDescriptor reader_;
  std::ofstream file_;
  std::function<void(std::string_view)> on_line_;
  std::string line_;
};

}  // namespace tessera
