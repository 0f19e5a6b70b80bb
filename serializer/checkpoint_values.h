#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serializer/checkpoint_blocks.h"
#include "serializer/checkpoint_index.h"
#include "serializer/manifest_outline.h"

namespace tessera {

struct StripedArea;
class PieceCanvas;

// The values that a chain of checkpoints stands for. CheckpointReader has the contracts.
class CheckpointValues {
 public:
  CheckpointValues(const std::vector<ManifestOutline>& chain, FileSystem& files);

  const CheckpointIndex& index() const { return index_; }

  void Read(const std::string& name, const Rectangle& area, std::optional<int32_t> replica,
            Dtype dtype, std::span<std::byte> values);
  void ReadIntegers(const std::string& name, int64_t first, std::span<int64_t> values);
  std::vector<int64_t> RowsOf(const std::string& name, const Rectangle& area, int32_t replica);
  void Verify();

 private:
  struct Layers;

  const StateTensor& CheckRequest(const std::string& name, const Rectangle& area,
                                  std::optional<int32_t> replica) const;
  void ReadExactly(const Layers& layers, const StripedArea& window, Dtype dtype,
                   std::span<std::byte> values);
  void ReadMean(const Layers& layers, const StripedArea& window, Dtype dtype,
                std::span<std::byte> values);
  void RequireWhole(const PieceCanvas& canvas, const StateTensor& tensor) const;

  std::filesystem::path checkpoint_;
  int32_t replicas_;
  CheckpointIndex index_;
  CheckpointBlocks blocks_;
};

}  // namespace tessera
