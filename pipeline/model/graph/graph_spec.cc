#include "pipeline/model/graph/graph_spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "pipeline/model/graph/block_spec.h"
#include "pipeline/model/graph/graph.h"
#include "pipeline/model/graph/input_names.h"
#include "pipeline/model/graph/two_tower.h"
#include "pipeline/model/model_spec_error.h"
#include "proto/model_spec.pb.h"

namespace tessera {
namespace {

using GraphSpec = v1::ModelSpec::Graph;

InputReader BlockField(const GraphSpec& graph, int index, std::string_view field) {
  return {fmt::format("model.graph.blocks[{}].{}", index, field),
          fmt::format("block {:?}", graph.blocks(index).name())};
}

// The order in which the job lists the blocks, but that each comes after those that it reads.
class RunningOrder {
 public:
  explicit RunningOrder(const GraphSpec& graph) : graph_(graph), is_placed_(graph.blocks_size()) {
    for (int index = 0; index < graph.blocks_size(); ++index) {
      indices_[graph.blocks(index).name()] = index;
    }
    for (int index = 0; index < graph.blocks_size(); ++index) {
      Place(index);
    }
  }

  const std::vector<int>& blocks() const { return order_; }

 private:
  void Place(int index) {
    if (is_placed_[index]) return;
    const v1::BlockSpec& block = graph_.blocks(index);
    if (const auto start = std::ranges::find(path_, block.name()); start != path_.end()) {
      BlockField(graph_, index, "inputs")
          .Refuse(fmt::format("it depends on itself: {} reads {}. Remove one of these inputs.",
                              fmt::join(start, path_.end(), " reads "), block.name()));
    }
    path_.push_back(block.name());
    for (const std::string& input : block.inputs()) {
      if (const auto entry = indices_.find(input); entry != indices_.end()) Place(entry->second);
    }
    path_.pop_back();
    is_placed_[index] = true;
    order_.push_back(index);
  }

  const GraphSpec& graph_;
  std::map<std::string, int> indices_;
  std::vector<bool> is_placed_;
  std::vector<std::string> path_;  // The blocks that wait for the one in turn.
  std::vector<int> order_;
};

void AnnounceBlocks(const GraphSpec& graph, InputNames& names) {
  for (int index = 0; index < graph.blocks_size(); ++index) {
    const std::string& name = graph.blocks(index).name();
    if (names.Has(name)) {
      BlockField(graph, index, "name")
          .Refuse("a feature, a group of them or another block has that name. Rename it.");
    }
    names.Announce(name);
  }
}

void RequireBlocksRead(const GraphSpec& graph) {
  std::set<std::string> read;
  for (const v1::BlockSpec& block : graph.blocks()) {
    read.insert(block.inputs().begin(), block.inputs().end());
  }
  for (const v1::HeadSpec& head : graph.heads()) {
    read.insert(head.input());
  }
  for (int index = 0; index < graph.blocks_size(); ++index) {
    if (read.contains(graph.blocks(index).name())) continue;
    BlockField(graph, index, "name")
        .Refuse("no block or head reads it. Make it one's input, or remove it.");
  }
}

WiredBlock WireTower(const std::string& side, const v1::ModelSpec::TwoTower::Tower& tower,
                     InputNames& names, ValueShapes features) {
  return WireLayers(side + "_tower", {tower.inputs().begin(), tower.inputs().end()},
                    {tower.widths().begin(), tower.widths().end()},
                    {fmt::format("model.two_tower.{}.inputs", side), "the " + side + " tower"},
                    names, features);
}

}  // namespace

std::shared_ptr<const Architecture> GraphOf(const v1::ModelSpec& model,
                                            const std::vector<std::string>& dense,
                                            const std::shared_ptr<const PooledEmbeddings>& tables,
                                            const std::vector<ModelHead>& heads) {
  const GraphSpec& graph = model.graph();
  GraphParts parts = {.sparse_arch = std::make_shared<SparseArch>(tables),
                      .dense_features = std::ssize(dense),
                      .heads = heads};
  ValueShapes shapes(parts.dense_features, *tables);
  InputNames names(dense, shapes.sparse_features());
  AnnounceBlocks(graph, names);
  const RunningOrder order(graph);
  for (const int index : order.blocks()) {
    const v1::BlockSpec& block = graph.blocks(index);
    parts.blocks.push_back(WireBlock(block, BlockField(graph, index, "inputs"), names, shapes));
    names.Define(block.name(), {ValueSource::Kind::kBlock, shapes.block_count() - 1});
  }
  for (int index = 0; index < graph.heads_size(); ++index) {
    const v1::HeadSpec& head = graph.heads(index);
    const InputReader reader = {fmt::format("model.graph.heads[{}].input", index),
                                fmt::format("head {:?}", head.name())};
    parts.head_blocks.push_back(
        WireLayers(head.name(), {head.input()}, /*widths=*/{1}, reader, names, shapes));
  }
  RequireBlocksRead(graph);
  names.RequireFeaturesRead("model.graph");
  return NewGraph(std::move(parts));
}

std::shared_ptr<const Architecture> TwoTowerOf(
    const v1::ModelSpec& model, const std::vector<std::string>& dense,
    const std::shared_ptr<const PooledEmbeddings>& tables) {
  const v1::ModelSpec::TwoTower& spec = model.two_tower();
  const ValueShapes features(std::ssize(dense), *tables);
  InputNames names(dense, features.sparse_features());
  TwoTowerParts parts = {.sparse_arch = std::make_shared<SparseArch>(tables),
                         .dense_features = std::ssize(dense),
                         .query = WireTower("query", spec.query(), names, features),
                         .item = WireTower("item", spec.item(), names, features),
                         .temperature = spec.temperature(),
                         .normalizes = spec.normalize()};
  const JoinedSources& of_item = parts.item.inputs.front();
  const InputReader reader = {"model.two_tower.item_id", "the item's id"};
  std::set<ValueSource> item_id;
  for (const std::string& name : spec.item_id()) {
    for (const ValueSource& source : names.Resolve(name, reader)) {
      item_id.insert(source);
      if (std::ranges::count(of_item, source) > 0) continue;
      reader.Refuse(fmt::format("{:?} is no input of the item tower. Add it there, or remove it.",
                                names.NameOf(source)));
    }
  }
  parts.item_id = item_id.empty() ? of_item : JoinedSources(item_id.begin(), item_id.end());
  names.RequireFeaturesRead("model.two_tower");
  try {
    return NewTwoTower(std::move(parts));
  } catch (const ModuleError& error) {
    throw ModelSpecError("model.two_tower.item.widths", error.what());
  }
}

}  // namespace tessera
