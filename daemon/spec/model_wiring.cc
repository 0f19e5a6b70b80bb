// The models that name their inputs.

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/model_fields.h"
#include "daemon/spec/names.h"
#include "daemon/spec/spec_error.h"

namespace tessera {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using v1::BlockSpec;

constexpr int kMaxBlocks = 256;
constexpr size_t kMaxBlockNameBytes = 64;
constexpr double kDefaultEpsilon = 1e-5;
constexpr double kDefaultCosineTemperature = 0.1;

void ExpandInputs(Names& names, const std::string& field) {
  Names expanded;
  for (int index = 0; index < names.size(); ++index) {
    for (std::string& name : ExpandRange(names[index], ElementPath(field, index))) {
      expanded.Add(std::move(name));
    }
    if (expanded.size() <= kMaxColumns) continue;
    throw SpecError(field, fmt::format("there are more than {} inputs. Use fewer.", kMaxColumns));
  }
  names = std::move(expanded);
}

void RequireInputs(Names& names, const std::string& field) {
  if (names.empty()) {
    throw SpecError(field, "it is missing. List what to read, such as [dense, sparse].");
  }
  ExpandInputs(names, field);
}

void RequireWidths(const LayerWidths& widths, const std::string& field) {
  if (widths.empty()) {
    throw SpecError(field, "it is missing. List the layers' widths, such as [64, 32].");
  }
  CheckWidths(widths, field);
}

// It becomes a part of the state dict's keys.
void CheckBlockName(const std::string& name, const std::string& field) {
  if (name.empty()) throw SpecError(field, "it is missing. Name the block, for others to read it.");
  const auto is_plain = [](char letter) {
    return letter == '_' || letter == '-' || (letter >= '0' && letter <= '9') ||
           (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  };
  if (name.size() <= kMaxBlockNameBytes && std::ranges::all_of(name, is_plain)) return;
  throw SpecError(field, fmt::format("{:?} cannot name a block. Use up to {} letters, digits, _ "
                                     "and -.",
                                     name.substr(0, 2 * kMaxBlockNameBytes), kMaxBlockNameBytes));
}

void NormalizeSettings(BlockSpec& block, const std::string& path) {
  switch (block.kind_case()) {
    case BlockSpec::kMlp:
      return RequireWidths(block.mlp().widths(), path + ".mlp.widths");
    case BlockSpec::kLinear:
      return CheckCount(path + ".linear.width", block.linear().width(), 1, kMaxLayerWidth);
    case BlockSpec::kCrossNetwork: {
      BlockSpec::CrossNetwork& cross = *block.mutable_cross_network();
      if (cross.layers() == 0) cross.set_layers(1);
      CheckCount(path + ".cross_network.layers", cross.layers(), 1, kMaxLayers);
      return CheckCount(path + ".cross_network.rank", cross.rank(), 1, kMaxLayerWidth);
    }
    case BlockSpec::kLayerNorm:
      if (!block.layer_norm().has_epsilon())
        block.mutable_layer_norm()->set_epsilon(kDefaultEpsilon);
      return;
    case BlockSpec::kTargetAttention:
      if (!block.target_attention().has_softmax())
        block.mutable_target_attention()->set_softmax(true);
      return CheckWidths(block.target_attention().widths(), path + ".target_attention.widths");
    case BlockSpec::kSelfAttention:
      if (block.self_attention().heads() == 0) block.mutable_self_attention()->set_heads(1);
      return;
    case BlockSpec::kPool:
      if (block.pool().mode() != BlockSpec::Pool::MODE_UNSPECIFIED) return;
      return block.mutable_pool()->set_mode(BlockSpec::Pool::MEAN);
    case BlockSpec::kMixtureOfExperts:
      return RequireWidths(block.mixture_of_experts().widths(),
                           path + ".mixture_of_experts.widths");
    case BlockSpec::KIND_NOT_SET:
      throw SpecError(path, "it has no kind. Add one, such as mlp: {widths: [64]} or concat: {}.");
    default:
      return;
  }
}

void NormalizeBlock(BlockSpec& block, const std::string& path) {
  CheckBlockName(block.name(), path + ".name");
  try {
    RequireInputs(*block.mutable_inputs(), path + ".inputs");
    NormalizeSettings(block, path);
  } catch (const SpecError& error) {
    throw SpecError(error.field(), fmt::format("block {:?}: {}", block.name(), error.what()));
  }
}

void NormalizeTower(v1::ModelSpec::TwoTower::Tower& tower, const std::string& path) {
  RequireInputs(*tower.mutable_inputs(), path + ".inputs");
  CheckWidths(tower.widths(), path + ".widths");
}

}  // namespace

void CheckWidths(const LayerWidths& widths, const std::string& field) {
  if (widths.size() > kMaxLayers) {
    throw SpecError(field,
                    fmt::format("there are {} layers. Use at most {}.", widths.size(), kMaxLayers));
  }
  for (int index = 0; index < widths.size(); ++index) {
    CheckCount(ElementPath(field, index), widths[index], 1, kMaxLayerWidth);
  }
}

void NormalizeGraph(v1::ModelSpec::Graph& graph) {
  if (graph.blocks_size() > kMaxBlocks) {
    throw SpecError("model.graph.blocks", fmt::format("there are {} blocks. Use at most {}.",
                                                      graph.blocks_size(), kMaxBlocks));
  }
  for (int index = 0; index < graph.blocks_size(); ++index) {
    NormalizeBlock(*graph.mutable_blocks(index), ElementPath("model.graph.blocks", index));
  }
  if (graph.heads().empty()) {
    throw SpecError("model.graph.heads",
                    "it is missing. List the model's outputs, such as [{input: top}].");
  }
  for (int index = 0; index < graph.heads_size(); ++index) {
    if (!graph.heads(index).input().empty()) continue;
    throw SpecError(ElementPath("model.graph.heads", index) + ".input",
                    "it is missing. Name the block that this head reads.");
  }
}

void NormalizeTwoTower(v1::ModelSpec::TwoTower& towers) {
  NormalizeTower(*towers.mutable_query(), "model.two_tower.query");
  NormalizeTower(*towers.mutable_item(), "model.two_tower.item");
  ExpandInputs(*towers.mutable_item_id(), "model.two_tower.item_id");
  if (!towers.has_normalize()) towers.set_normalize(true);
  if (!towers.has_temperature()) {
    towers.set_temperature(towers.normalize() ? kDefaultCosineTemperature : 1);
  }
  CheckNumber("model.two_tower.temperature", towers.temperature(), 1e-6, 1e6);
}

}  // namespace tessera
