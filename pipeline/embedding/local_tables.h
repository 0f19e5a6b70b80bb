#pragma once

#include <cstdint>
#include <span>

#include "kernels/operands.h"
#include "pipeline/device/buffer.h"
#include "pipeline/embedding/route.h"

namespace tessera {

// The weights and optimizer state of the tiles that one rank owns, in one allocation.
class LocalTables {
 public:
  // What the constructor will allocate.
  static int64_t BytesFor(const Route& route);

  LocalTables(Device& device, const Route& route, uint64_t seed);

  // Comes before any other use, and leaves weights and state undefined.
  void Initialize(StreamHandle stream);
  // Weights are uniform within 1 / sqrt(the table's rows), as in TorchRec, and the same under every
  // tiling. The state is zero.
  void Draw(StreamHandle stream);
  // The same for some rows, but that it leaves replicated tiles' gradients alone.
  void DrawRows(Mirrored<RowList> lists, StreamHandle stream);

  // One for each of Route::local_tiles.
  Mirrored<TileView> tiles() const { return views_.mirrored<TileView>(0, tile_count_); }

  // The gradients of all replicated tiles, in device memory. They lie alike on every rank.
  std::span<float> replicated_gradients() const { return replicated_gradients_; }

 private:
  float BoundOf(size_t tile) const;

  Device& device_;
  const Route& route_;
  size_t tile_count_;
  Buffer memory_;
  StagedBuffer views_;
  std::span<float> replicated_gradients_;
};

}  // namespace tessera
