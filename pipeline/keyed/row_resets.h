#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "pipeline/device/buffer.h"
#include "pipeline/embedding/change_marks.h"
#include "pipeline/embedding/local_tables.h"

namespace tessera {

// The rows of this rank's tiles that one batch gives to other ids.
class RowResets {
 public:
  RowResets(Device& device, std::span<const LocalTile> tiles) : tiles_(tiles), memory_(device) {}

  // On the host, from KeyChanges::reused_rows.
  void Fill(const std::map<int32_t, std::vector<int64_t>>& reused_rows);
  // Gives them their initial weights and optimizer state.
  void Apply(LocalTables& tables, ChangeMarks& changes, StreamHandle stream);

 private:
  std::span<const LocalTile> tiles_;
  StagedBuffer memory_;  // The lists, and then their rows.
  size_t list_count_ = 0;
};

}  // namespace tessera
