#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "kernels/operands.h"
#include "pipeline/data/keyed_jagged.h"
#include "pipeline/keyed/key_index.h"
#include "pipeline/predict/exported_model.h"
#include "pipeline/predict/mapped_file.h"

namespace tessera {

struct TableSchema;

// The pooled lookup, on the host and straight from the export's file, in whatever format the rows
// are stored. For one thread at a time.
class StoredTables {
 public:
  StoredTables(const ExportedModel& model, int threads);

  // How many columns Pool fills.
  int64_t columns() const { return columns_; }

  // Turns the tokens of keyed tables, in a batch from the model's own Postproc, into rows. Returns
  // how many have none.
  int64_t ResolveKeys(KeyedJagged& features) const;
  // Comes after that. `pooled` is the host's memory.
  void Pool(const KeyedJagged& features, const Matrix& pooled);

 private:
  struct Feature {
    StoredRows table;
    int64_t column = 0;
    bool is_mean = false;
    int32_t max_length = 0;  // Above 0 it is a sequence.
    const KeyIndex* keys = nullptr;
    // Trained id weights.
    std::optional<ProcessorKind> processor;
    std::vector<float> parameters;
    int32_t top_k = 0;
    // This batch's: what to pool, which is `weighed` if the weights are trained.
    const Jagged* bags = nullptr;
    Jagged weighed;
  };

  // Null unless the table is keyed.
  const KeyIndex* LoadKeys(const ExportReader& files, const TableSchema& table);
  static void ChooseBags(const Jagged& bags, Feature& feature);
  void PoolBag(const Feature& feature, int64_t bag, std::span<float> row, float* sum) const;
  void CopySequence(const Feature& feature, int64_t bag, float* vectors) const;

  MappedFile weights_;
  int threads_;
  std::deque<KeyIndex> keys_;
  std::vector<Feature> features_;
  int64_t columns_ = 0;
};

}  // namespace tessera
