#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/operands.h"
#include "pipeline/data/keyed_jagged.h"
#include "pipeline/predict/exported_model.h"
#include "pipeline/predict/mapped_file.h"

namespace tessera {

// The pooled lookup, on the host and straight from the export's file, in whatever format the rows
// are stored. For one thread at a time.
class StoredTables {
 public:
  StoredTables(const ExportedModel& model, int threads);

  // How many columns Pool fills.
  int64_t columns() const { return columns_; }

  // `features` are a batch's, from the model's own Postproc. `pooled` is the host's memory.
  void Pool(const KeyedJagged& features, const Matrix& pooled);

 private:
  struct Feature {
    StoredRows table;
    int64_t column = 0;
    bool is_mean = false;
    // Trained id weights.
    std::optional<ProcessorKind> processor;
    std::vector<float> parameters;
    int32_t top_k = 0;
    // This batch's: what to pool, which is `weighed` if the weights are trained.
    const Jagged* bags = nullptr;
    Jagged weighed;
  };

  static void ChooseBags(const Jagged& bags, Feature& feature);
  void PoolBag(const Feature& feature, int64_t bag, std::span<float> row, float* sum) const;

  MappedFile weights_;
  int threads_;
  std::vector<Feature> features_;
  int64_t columns_ = 0;
};

}  // namespace tessera
