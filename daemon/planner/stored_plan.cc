#include "daemon/planner/stored_plan.h"

#include <fmt/format.h>

#include <optional>
#include <stdexcept>

#include "proto/plan.pb.h"

namespace tessera {
namespace {

bool IsSameTile(const TileLoad& tile, const v1::Tile& stored) {
  return tile.row_begin == stored.row_begin() && tile.row_end == stored.row_end() &&
         tile.column_begin == stored.column_begin() && tile.column_end == stored.column_end();
}

std::optional<TableCut> CutOf(const v1::TablePlan& plan, const TableLoad& table, int places) {
  TableCut cut = {.cut = static_cast<Cut>(plan.sharding()), .reason = plan.reason()};
  const bool is_named = cut.cut > Cut::kAuto && cut.cut <= Cut::kDataParallel;
  if (!is_named || plan.name() != table.name || plan.tiles().empty()) return std::nullopt;
  if (cut.cut == Cut::kDataParallel) {
    return IsSameTile(WholeOf(table), plan.tiles(0)) ? std::optional(cut) : std::nullopt;
  }

  std::optional<int32_t> column;
  for (const v1::Tile& tile : plan.tiles()) {
    if (tile.rank() < 0 || tile.rank() >= places) return std::nullopt;
    if (column != tile.column_begin()) cut.slices.emplace_back();
    column = tile.column_begin();
    cut.slices.back().push_back(tile.rank());
  }
  bool is_same = std::ssize(cut.slices) <= table.dim;
  int index = 0;
  ForEachTile(table, cut,
              [&](const TileLoad& tile) { is_same &= IsSameTile(tile, plan.tiles(index++)); });
  return is_same ? std::optional(cut) : std::nullopt;
}

}  // namespace

std::vector<TableCut> CutsOfStoredPlan(const v1::Plan& plan, const Workload& job,
                                       const ReplicaGrid& grid) {
  if (plan.world_size() != grid.world_size() || plan.replicas_size() != grid.replicas() ||
      plan.tables_size() != std::ssize(job.tables)) {
    throw std::invalid_argument(fmt::format(
        "the earlier plan is for {} workers, {} replicas and {} tables, and not for {}, {} and {}",
        plan.world_size(), plan.replicas_size(), plan.tables_size(), grid.world_size(),
        grid.replicas(), job.tables.size()));
  }
  std::vector<TableCut> cuts;
  for (const TableLoad& table : job.tables) {
    std::optional<TableCut> cut = CutOf(plan.tables().at(std::ssize(cuts)), table, grid.places());
    if (!cut) {
      throw std::invalid_argument(
          fmt::format("the earlier plan's tiles do not fit table \"{}\"", table.name));
    }
    cuts.push_back(*std::move(cut));
  }
  return cuts;
}

}  // namespace tessera
