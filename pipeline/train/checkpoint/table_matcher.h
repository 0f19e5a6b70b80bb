#pragma once

#include <string>
#include <vector>

#include "pipeline/train/checkpoint/state_arrays.h"
#include "proto/checkpoint.pb.h"
#include "proto/job_schema.h"

namespace tessera {

struct TableMatch {
  std::vector<RowMove> moves;  // None if the table starts afresh.
  std::string remark;          // For people. Empty if all rows stay where they were.
};

// Decides what a warm start takes of a table that both jobs have. Its arguments outlive it.
class TableMatcher {
 public:
  // `checkpoint` is for messages.
  TableMatcher(const v1::TrainingRecord& saved, const v1::JobSpec& job, std::string checkpoint);

  // Throws if its rows would stand for other ids, and `init.resized_tables` does not allow that.
  // `saved_tokens` is null unless the table was keyed.
  TableMatch Match(const ShardedTensor& tensor, const StateTensor& saved,
                   const StateTensor* saved_tokens) const;

 private:
  TableMatch MatchKeyed(const ShardedTensor& tensor, const StateTensor* saved_tokens) const;
  // Null if its ids come from none.
  const v1::InputDigest* SavedVocabularyOf(const std::string& table) const;
  // `obstacle` is why no rows can be kept, if that is so.
  TableMatch ApplyPolicy(const std::string& table, const std::string& change, int64_t common_rows,
                         const char* obstacle) const;

  const v1::TrainingRecord& saved_;
  const v1::JobSpec& job_;
  JobSchema saved_schema_;
  JobSchema schema_;
  std::string checkpoint_;
};

// As in "its shape was [3, 4] and is [5, 4]".
std::string DescribeResizing(const StateTensor& saved, const StateTensor& now);

}  // namespace tessera
