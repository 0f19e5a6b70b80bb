#pragma once

// What a resume and a warm start share.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pipeline/train/checkpoint/lockstep.h"
#include "pipeline/train/checkpoint/state_arrays.h"
#include "pipeline/train/checkpoint/trainer_parts.h"
#include "serializer/checkpoint_reader.h"

namespace tessera {

// Collects the rectangles that a rank needs, and then reads them on a few threads.
class TensorLoader {
 public:
  // What the part has of `rows`, for each of the arrays. `replica` is as in CheckpointReader.
  void Add(const ShardedTensor::Part& part, const std::vector<StateArray>& arrays,
           const RowMove& rows, std::optional<int32_t> replica);
  void Load(const CheckpointReader& reader, Device& device, Stream& stream, const Headway& headway);

 private:
  struct Portion {
    std::string key;
    Rectangle area;
    std::optional<int32_t> replica;
    Dtype dtype = Dtype::kFp32;
    std::span<std::byte> target;  // In device memory.
  };

  std::vector<Portion> portions_;
};

struct DamagedCandidate {
  std::filesystem::path checkpoint;
  std::string why;
};

struct Loaded {
  std::unique_ptr<CheckpointReader> reader;  // Null if none could be loaded.
  std::vector<DamagedCandidate> passed_over;
};

// Every rank calls it. It calls `load` on the newest checkpoint that rank 0's `list` gives, and on
// older ones for as long as any rank finds damage.
Loaded LoadNewestWhole(const TrainerParts& parts,
                       const std::function<std::vector<std::filesystem::path>()>& list,
                       const std::function<void(const CheckpointReader&, const Headway&)>& load);

// Replaces the origin's `passed_over`.
void ReportDamage(const std::vector<DamagedCandidate>& candidates, v1::Origin& origin);
// Their reasons, each after a space.
std::string DescribeDamage(const std::vector<DamagedCandidate>& candidates);

}  // namespace tessera
