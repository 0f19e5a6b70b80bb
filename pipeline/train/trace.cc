#include "pipeline/train/trace.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <span>
#include <string>

#include "serializer/file.h"

namespace tessera {
namespace {

// In the order of StreamRole.
constexpr std::array kStreamNames = {"copy", "ids", "compute", "reduce", "lookup"};
constexpr double kMicroseconds = 1e6;

}  // namespace

Trace::Trace(Device& device, int64_t batches) : batches_(batches), clock_(device.NewClock()) {}

void Trace::Add(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_.push_back(entry);
}

void Trace::Write(const std::filesystem::path& path, int rank) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> events;
  events.reserve(kStreamNames.size() + entries_.size());
  for (size_t track = 0; track < kStreamNames.size(); ++track) {
    events.push_back(
        fmt::format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                    rank, track, kStreamNames[track]));
  }
  for (const Entry& entry : entries_) {
    const double begin = clock_->SecondsAt(entry.begin) * kMicroseconds;
    const double end = clock_->SecondsAt(entry.end) * kMicroseconds;
    events.push_back(fmt::format(
        R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.1f},"dur":{:.1f},"args":{{"batch":{}}}}})",
        entry.name, rank, static_cast<int>(entry.role), begin, end - begin, entry.batch));
  }
  const std::string text = fmt::format("{{\"traceEvents\":[\n{}\n]}}\n", fmt::join(events, ",\n"));
  AtomicFile file(path);
  file.Append(std::as_bytes(std::span(text)));
  file.Commit();
}

}  // namespace tessera
