#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "proto/assignment.pb.h"

namespace tessera {

// Judges a job's evaluations by `train.early_stopping`. Every rank sees the same metrics, and so
// decides alike.
class EarlyStopping {
 public:
  // `job` is normalized, has that field, and outlives this.
  explicit EarlyStopping(const v1::JobSpec& job);

  // Takes up a checkpoint's findings, unless its job watched for something else.
  void Resume(const v1::JobSpec& earlier_job, const v1::BestEvaluation& best);
  // Whether these metrics are the best so far. Throws if they lack the watched one.
  bool Judge(int64_t step, const std::map<std::string, double>& metrics);

  const v1::BestEvaluation& best() const { return best_; }
  bool exports_best() const { return spec_.export_best(); }

 private:
  void DecideOnStop();

  const v1::DataSpec& data_;
  v1::TrainSpec::EarlyStopping spec_;
  double sign_ = 1;  // Of a change that is a gain.
  v1::BestEvaluation best_;
};

}  // namespace tessera
