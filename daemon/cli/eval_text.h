#pragma once

// A job's evaluations, written for people.

#include <string>
#include <vector>

#include "daemon/cli/text_table.h"
#include "proto/job.pb.h"

namespace tessera {

// The latest one, such as `eval at step 40  auc 0.7512  log_loss 0.4821  (best so far)`.
std::string EvalLine(const v1::Job& job);

// The latest and the best one, with a row for each head, and why training stopped early.
std::vector<TextRow> EvalRows(const v1::Job& job);

// The latest AUC for a list of jobs: of several heads the first by name, and `-` without any.
std::string AucCell(const v1::Job& job);

}  // namespace tessera
