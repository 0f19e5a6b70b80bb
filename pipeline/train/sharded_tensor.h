#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pipeline/embedding/tiling.h"
#include "serializer/pieces.h"

namespace tessera {

struct KeyMap;

// A tensor of the model's state dict, and who holds which rectangle of it. A dense parameter is one
// column of all its elements.
struct ShardedTensor {
  enum class Spread {
    kTiled,   // Over the ranks of each replica. Only this replica's parts are listed.
    kSplit,   // Over all ranks.
    kCopied,  // Every rank has all of it. Only this rank's copy is listed.
  };

  struct Part {
    Tile tile;  // Its `rank` is the owner's among all ranks.
    // The rest is set only where this rank is the owner, and points to device memory.
    void* data = nullptr;
    void* first_state = nullptr;
    void* second_state = nullptr;
    void* stash = nullptr;
    int32_t local_tile = -1;  // A table's: the index into LocalTables::tiles().
  };

  StateTensor info;
  std::string table;  // Its name in the job. Empty for a dense parameter.
  Spread spread = Spread::kCopied;
  std::vector<Part> parts;  // By owner. None is empty.
  KeyMap* keys = nullptr;   // A keyed table's: this rank's share of its ids.
};

}  // namespace tessera
