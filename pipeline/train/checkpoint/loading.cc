#include "pipeline/train/checkpoint/loading.h"

#include <algorithm>
#include <future>
#include <span>

#include "proto/message_text.h"
#include "serializer/checkpoint_errors.h"

namespace tessera {
namespace {

constexpr int64_t kPortionBytes = 64 << 20;
// Enough to keep a disk busy while others check what they have read.
constexpr size_t kThreads = 4;
constexpr size_t kMaxReasonBytes = 1000;

// Rank 0's next candidate, which is open and so safe from retention, or why it cannot be opened.
struct Candidate {
  std::filesystem::path path;  // Empty if none is left.
  std::unique_ptr<CheckpointReader> reader;
  std::string damage;
};

Candidate OpenNext(const std::function<std::vector<std::filesystem::path>()>& list,
                   const std::vector<DamagedCandidate>& passed_over) {
  const auto is_untried = [&](const std::filesystem::path& path) {
    return std::ranges::count(passed_over, path, &DamagedCandidate::checkpoint) == 0;
  };
  while (true) {
    const std::vector<std::filesystem::path> paths = list();
    const auto path = std::ranges::find_if(paths, is_untried);
    if (path == paths.end()) return {};
    try {
      return {*path, std::make_unique<CheckpointReader>(*path)};
    } catch (const DamagedCheckpoint& damage) {
      // A job that still runs there may just have replaced it by a newer one.
      if (std::ranges::count(list(), *path) > 0) return {.path = *path, .damage = damage.what()};
    }
  }
}

}  // namespace

void TensorLoader::Add(const ShardedTensor::Part& part, const std::vector<StateArray>& arrays,
                       const RowMove& rows, std::optional<int32_t> replica) {
  const Rectangle whole = AreaOf(part.tile);
  const int64_t end = std::min(whole.row_end, rows.to + rows.count);
  for (const StateArray& array : arrays) {
    const int64_t row_bytes = ValuesPerRow(array.tensor, whole) * SizeOf(array.tensor.dtype);
    const int64_t most = std::max<int64_t>(1, kPortionBytes / row_bytes);
    for (int64_t row = std::max(whole.row_begin, rows.to); row < end; row += most) {
      Rectangle area = whole;
      area.row_begin = row - rows.to + rows.from;
      area.row_end = area.row_begin + std::min(most, end - row);
      std::byte* target =
          static_cast<std::byte*>(part.*array.data) + (row - whole.row_begin) * row_bytes;
      portions_.push_back({array.tensor.name, area, replica, array.tensor.dtype,
                           std::span(target, area.rows() * row_bytes)});
    }
  }
}

void TensorLoader::Load(const CheckpointReader& reader, Device& device, Stream& stream,
                        const Headway& headway) {
  // A GPU's portions pass through the host. Portion n has lane n modulo kThreads.
  std::vector<std::vector<std::byte>> staging(kThreads);
  std::vector<std::future<void>> reads(kThreads);
  for (size_t next = 0; next < portions_.size() + kThreads; ++next) {
    const size_t lane = next % kThreads;
    if (reads[lane].valid()) {
      reads[lane].get();
      if (device.IsDiscrete()) {
        const std::span<std::byte> target = portions_[next - kThreads].target;
        RunAndWait(device, stream, [&](StreamHandle handle) {
          device.Copy(staging[lane].data(), target.data(), target.size(), handle);
        });
      }
      headway();
    }
    if (next >= portions_.size()) continue;
    const Portion& portion = portions_[next];
    if (device.IsDiscrete()) staging[lane].resize(portion.target.size());
    const std::span<std::byte> values = device.IsDiscrete() ? staging[lane] : portion.target;
    reads[lane] = std::async(std::launch::async, [&reader, &portion, values] {
      reader.Read(portion.key, portion.area, portion.replica, portion.dtype, values);
    });
  }
}

Loaded LoadNewestWhole(const TrainerParts& parts,
                       const std::function<std::vector<std::filesystem::path>()>& list,
                       const std::function<void(const CheckpointReader&, const Headway&)>& load) {
  Communicator& group = *parts.groups.control;
  Loaded loaded;
  while (true) {
    Candidate candidate = group.rank() == 0 ? OpenNext(list, loaded.passed_over) : Candidate{};
    candidate.path = AllGather(group, candidate.path).front();
    if (candidate.path.empty()) return loaded;

    const auto try_to_load = [&](const Headway& headway) -> std::string {
      if (!candidate.damage.empty()) return candidate.damage;
      try {
        if (!candidate.reader)
          candidate.reader = std::make_unique<CheckpointReader>(candidate.path);
        headway();
        load(*candidate.reader, headway);
        return "";
      } catch (const DamagedCheckpoint& damage) {
        return damage.what();
      }
    };
    const std::string damage = RunInLockstep(
        group, parts.assignment.spec().parallel().timeout_seconds(),
        [&parts] { parts.stages.beat()("restore"); }, try_to_load);
    if (damage.empty()) {
      loaded.reader = std::move(candidate.reader);
      return loaded;
    }
    loaded.passed_over.push_back({candidate.path, damage});
  }
}

void ReportDamage(const std::vector<DamagedCandidate>& candidates, v1::Origin& origin) {
  origin.clear_passed_over();
  for (const auto& [checkpoint, why] : candidates) {
    origin.add_passed_over(
        ToMessageText(checkpoint.filename().string() + ": " + why, kMaxReasonBytes));
  }
}

std::string DescribeDamage(const std::vector<DamagedCandidate>& candidates) {
  std::string text;
  for (const DamagedCandidate& candidate : candidates) {
    // Checkpoints that share a damaged base have the same reason.
    if (text.find(candidate.why) == std::string::npos) text += " " + candidate.why;
  }
  return text;
}

}  // namespace tessera
