// The columns of a row that are no features: labels, weight, group and split.

#include <cmath>
#include <limits>
#include <variant>

#include "pipeline/data/cell_rules.h"
#include "pipeline/data/labels.h"
#include "pipeline/data/row_decoder.h"

namespace tessera {

void RowDecoder::DecodeLabels(const Task& task, size_t head) {
  LabelRule rule = recipe_.labels[head];
  if (!rule.column) {
    return;
  }
  ReadNumbers(task, *rule.column);
  if (rule.threshold) {
    rule.threshold = AsStored(*rule.threshold, number_cells_);
  }
  for (size_t row = 0; row < task.count; ++row) {
    const std::variant<float, Fault> label = LabelOf(numbers_[row], rule);
    if (const float* value = std::get_if<float>(&label)) [[likely]] {
      task.rows.labels[(task.first + row) * task.rows.heads + head] = *value;
    } else {
      RejectNumber(task, row, std::get<Fault>(label), *rule.column, row);
    }
  }
}

void RowDecoder::DecodeWeights(const Task& task, size_t column) {
  ReadNumbers(task, column);
  for (size_t row = 0; row < task.count; ++row) {
    if (numbers_[row] >= 0 && numbers_[row] <= std::numeric_limits<float>::max()) [[likely]] {
      task.rows.weights[task.first + row] = static_cast<float>(numbers_[row]);
    } else {
      RejectNumber(task, row, Fault::kSampleWeight, column, row);
    }
  }
}

void RowDecoder::DecodeGroups(const Task& task, size_t column) {
  ReadIds(task, column);
  task.rows.groups.insert(task.rows.groups.end(), codes_.begin(), codes_.end());
}

void RowDecoder::CheckSplitColumn(const Task& task, const SplitRule& rule) {
  if (!rule.at_least) {
    ReadCells(task, *rule.column, id_cells_);
    return;
  }
  ReadNumbers(task, *rule.column);
  for (size_t row = 0; row < task.count; ++row) {
    if (std::isinf(numbers_[row])) {
      RejectNumber(task, row, Fault::kSplitNumber, *rule.column, row);
    }
  }
}

}  // namespace tessera
