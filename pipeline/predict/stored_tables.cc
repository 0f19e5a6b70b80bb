#include "pipeline/predict/stored_tables.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>

#include "kernels/processors.h"
#include "pipeline/embedding/positions.h"
#include "pipeline/keyed/bags.h"
#include "pipeline/model/parameter_layout.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

constexpr int64_t kBagsPerTask = 64;
// Enough rows under way to hide the memory's latency.
constexpr int64_t kPrefetchDistance = 8;

// By their features' names.
std::map<std::string, std::string> ProcessorKeys(const Architecture& architecture) {
  const ParameterLayout layout(architecture);
  std::map<std::string, std::string> keys;
  for (const auto& [name, processor] : architecture.embeddings().processors()) {
    keys[name] = layout.Of(*processor, 0).name;
  }
  return keys;
}

}  // namespace

StoredTables::StoredTables(const ExportedModel& model, int threads)
    : weights_(model.files().folder() / kExportWeightsName), threads_(threads) {
  const JobSchema schema = SchemaOf(model.InputJob());
  const std::map<std::string, std::string> keys = ProcessorKeys(*model.tree().architecture());
  std::vector<const KeyIndex*> indexes;
  indexes.reserve(schema.tables.size());
  for (const TableSchema& table : schema.tables) {
    indexes.push_back(LoadKeys(model.files(), table));
  }
  for (const SparseFeatureSchema& sparse : schema.sparse) {
    Feature& feature =
        features_.emplace_back(model.files().Table(schema.tables[sparse.table].name));
    const StoredRows& table = feature.table;
    if (static_cast<size_t>(table.offset + table.rows * table.row_bytes()) > weights_.size()) {
      throw DamagedExport(model.files().folder() / kExportWeightsName, "it has just changed");
    }
    feature.column = columns_;
    feature.max_length = sparse.max_length;
    feature.keys = indexes[sparse.table];
    columns_ += table.columns * std::max(1, sparse.max_length);
    feature.is_mean = sparse.spec.embedding().pooling() == v1::EmbeddingSpec::MEAN;
    for (const v1::Transform& transform : sparse.spec.transforms()) {
      if (transform.has_position_weights()) feature.processor = ProcessorKind::kPositionWeights;
      if (transform.has_time_decay()) feature.processor = ProcessorKind::kTimeDecay;
      if (transform.has_top_k()) feature.top_k = transform.top_k().k();
    }
    if (feature.processor)
      feature.parameters = model.ReadParameter(keys.at(sparse.spec.columns(0)));
  }
}

const KeyIndex* StoredTables::LoadKeys(const ExportReader& files, const TableSchema& table) {
  const StoredRows& stored = files.Table(table.name);
  if (stored.keys.has_value() != table.keyed.has_value()) {
    throw DamagedExport(
        files.folder() / kExportManifestName,
        "it is at odds with itself on whether table \"" + table.name + "\" is keyed");
  }
  if (!stored.keys) return nullptr;
  std::vector<uint64_t> tokens(stored.keys->count);
  files.ReadKeys(stored, /*first_row=*/0, tokens);
  try {
    return &keys_.emplace_back(tokens);
  } catch (const std::invalid_argument& fault) {
    throw DamagedExport(files.folder() / kExportWeightsName,
                        "in table \"" + table.name + "\", " + fault.what());
  }
}

int64_t StoredTables::ResolveKeys(KeyedJagged& features) const {
  int64_t unknown = 0;
  if (keys_.empty()) return unknown;
  EditBags(features, [&](std::span<Jagged> bags) {
    for (size_t index = 0; index < features_.size(); ++index) {
      const Feature& feature = features_[index];
      if (feature.keys == nullptr) continue;
      feature.keys->Translate(bags[index].values);
      unknown += SettleUnknownIds(bags[index], feature.max_length > 0);
    }
  });
  return unknown;
}

void StoredTables::Pool(const KeyedJagged& features, const Matrix& pooled) {
  for (size_t index = 0; index < features_.size(); ++index) {
    ChooseBags(features[index], features_[index]);
  }
#pragma omp parallel for schedule(dynamic) num_threads(threads_)
  for (int64_t first = 0; first < pooled.rows; first += kBagsPerTask) {
    std::vector<float> row;
    for (const Feature& feature : features_) {
      row.resize(feature.table.columns);
      for (int64_t bag = first; bag < std::min(first + kBagsPerTask, pooled.rows); ++bag) {
        float* target = pooled.data + bag * pooled.stride + feature.column;
        if (feature.max_length > 0) {
          CopySequence(feature, bag, target);
        } else {
          PoolBag(feature, bag, row, target);
        }
      }
    }
  }
}

void StoredTables::ChooseBags(const Jagged& bags, Feature& feature) {
  feature.bags = feature.processor ? &feature.weighed : &bags;
  if (!feature.processor) return;
  const auto size = static_cast<int32_t>(feature.parameters.size());
  if (feature.top_k > 0) {
    KeepHeaviest(bags, feature.parameters, feature.top_k, feature.weighed);
  } else {
    feature.weighed = bags;
    if (feature.processor == ProcessorKind::kPositionWeights) {
      ListPositions(bags, size, feature.weighed.weights);
    }
  }
  // So far they are the function's inputs: positions or ages.
  const WeightFunction function(
      {.parameters = feature.parameters.data(), .size = size, .kind = *feature.processor});
  for (float& weight : feature.weighed.weights) {
    weight = function.Weight(weight);
  }
}

void StoredTables::PoolBag(const Feature& feature, int64_t bag, std::span<float> row,
                           float* sum) const {
  const Jagged& bags = *feature.bags;
  const std::byte* rows = weights_.data() + feature.table.offset;
  const int64_t row_bytes = feature.table.row_bytes();
  const int64_t begin = bags.offsets[bag];
  const int64_t end = bags.offsets[bag + 1];
  std::fill_n(sum, row.size(), 0.0F);
  for (int64_t place = begin; place < end; ++place) {
    const int64_t ahead = std::min(place + kPrefetchDistance, std::ssize(bags.values) - 1);
    __builtin_prefetch(rows + bags.values[ahead] * row_bytes);
    DecodeRow(feature.table.format, rows + bags.values[place] * row_bytes, row);
    float weight = bags.weights.empty() ? 1.0F : bags.weights[place];
    if (feature.is_mean) weight = 1.0F / static_cast<float>(end - begin);
    for (size_t column = 0; column < row.size(); ++column) {
      sum[column] += weight * row[column];
    }
  }
}

void StoredTables::CopySequence(const Feature& feature, int64_t bag, float* vectors) const {
  const Jagged& bags = *feature.bags;
  const StoredRows& table = feature.table;
  const int64_t begin = bags.offsets[bag];
  const int64_t length = std::min<int64_t>(bags.offsets[bag + 1] - begin, feature.max_length);
  std::fill_n(vectors, feature.max_length * table.columns, 0.0F);
  for (int64_t position = 0; position < length; ++position) {
    const int64_t row = bags.values[begin + position];
    if (row == kNoRow) continue;
    DecodeRow(table.format, weights_.data() + table.offset + row * table.row_bytes(),
              std::span(vectors + position * table.columns, table.columns));
  }
}

}  // namespace tessera
