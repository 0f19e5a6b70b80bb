#pragma once

#include <optional>
#include <string>

#include "daemon/init/options.h"
#include "pipeline/data/survey.h"
#include "proto/job_spec.pb.h"

namespace tessera {

// The files of a job to be, and a sample of their rows.
struct SurveyedSource {
  // Has `train` and `eval` as absolute paths, `columns` and `text`.
  v1::DataSpec data;
  DataSurvey survey;
  std::optional<DataSurvey> eval_survey;
  bool is_split_by_names = false;  // Into a folder's `train` and `test`, or the like.
  bool has_made_up_names = false;

  // Throws std::invalid_argument, which names `flag`, if there is no such column.
  const SurveyedColumn& Column(const std::string& name, const char* flag) const;
  bool EvalLacks(const std::string& name) const;
};

// Throws std::invalid_argument for bad options, and std::runtime_error for unreadable data.
SurveyedSource SurveySource(const InitOptions& options);

}  // namespace tessera
