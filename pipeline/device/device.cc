#include "pipeline/device/device.h"

#include <array>
#include <cstdio>
#include <utility>

namespace tessera {

OutOfMemory Shortage(const std::string& memory_name, size_t wanted, size_t free) {
  return OutOfMemory("out of " + memory_name + ": " + FormatBytes(wanted) +
                     " more is needed, and " + FormatBytes(free) + " is free");
}

void RunAndWait(Device& device, Stream& stream, Stream::Work work) {
  const std::unique_ptr<Event> done = device.NewEvent();
  stream.Run(std::move(work));
  stream.Record(*done);
  done->Synchronize();
}

std::string FormatBytes(size_t bytes) {
  constexpr double kMebibyte = 1 << 20;
  constexpr double kGibibyte = 1 << 30;
  const auto size = static_cast<double>(bytes);
  const bool is_large = size >= kGibibyte;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.1f %s", size / (is_large ? kGibibyte : kMebibyte),
                is_large ? "GiB" : "MiB");
  return text.data();
}

}  // namespace tessera
