// What a job reads of a row apart from its features, and what it says about text files.

#include <algorithm>
#include <utility>

#include "kernels/random.h"
#include "pipeline/data/column_names.h"
#include "pipeline/data/items.h"
#include "pipeline/data/job_compiler.h"
#include "pipeline/data/number_text.h"
#include "pipeline/data/token.h"
#include "proto/job_schema.h"

namespace tessera {
namespace {

std::optional<size_t> AddColumn(const std::string& name, CellKind kind, Recipe& recipe) {
  if (name.empty()) {
    return std::nullopt;
  }
  recipe.columns.push_back({.name = name, .kind = kind});
  return recipe.columns.size() - 1;
}

SplitRule AddSplit(const v1::JobSpec& job, Recipe& recipe) {
  const v1::DataSpec::Split& split = job.data().split();
  const CellKind kind = split.has_at_least() ? CellKind::kNumber : CellKind::kToken;
  SplitRule rule = {.column = AddColumn(split.column(), kind, recipe),
                    .fraction = split.fraction(),
                    .key = KeyOf(job.seed(), "data.split")};
  if (split.has_at_least()) {
    rule.at_least = split.at_least();
  }
  for (const std::string& value : split.values()) {
    rule.tokens.push_back(value.empty() ? kNoId : TokenOf(value));
    // Parquet's booleans are 0 and 1.
    if (const std::optional<bool> truth = ParseTruth(value)) {
      rule.tokens.push_back(TokenOf(*truth ? "1" : "0"));
    }
  }
  std::ranges::sort(rule.tokens);
  return rule;
}

}  // namespace

Recipe JobCompiler::SampleRecipe() const {
  Recipe recipe = {.is_scoring = purpose_ == Purpose::kScoring};
  for (const HeadSchema& head : HeadsOf(job_)) {
    recipe.labels.push_back(
        {.column = AddColumn(recipe.is_scoring ? "" : head.label, CellKind::kNumber, recipe),
         .threshold = head.threshold,
         .is_any_number = head.loss == v1::HeadSpec::SQUARED_ERROR});
  }
  if (recipe.is_scoring) {
    return recipe;
  }
  recipe.weight = AddColumn(job_.data().weight(), CellKind::kNumber, recipe);
  recipe.group = AddColumn(job_.data().group(), CellKind::kToken, recipe);
  if (job_.data().has_split()) {
    recipe.split = AddSplit(job_, recipe);
  }
  return recipe;
}

void JobCompiler::AddTextOptions(Recipe& recipe) const {
  const v1::DataSpec::Text& text = job_.data().text();
  TextOptions& options = recipe.text;
  options.header.assign(job_.data().columns().begin(), job_.data().columns().end());
  if (!text.delimiter().empty()) {
    options.delimiter = text.delimiter().front();
  }
  if (!text.decimal().empty()) {
    options.decimal = text.decimal().front();
  }
  if (text.has_skip_lines()) {
    options.skip_lines = text.skip_lines();
  }
  if (text.na_ids() != v1::DataSpec::Text::NA_IDS_UNSPECIFIED) {
    options.na_ids = text.na_ids() == v1::DataSpec::Text::TEXT ? NaIds::kText : NaIds::kMissing;
  }
  if (!recipe.is_scoring) {
    return;
  }

  std::vector<std::string> left_out = {job_.data().label(), job_.data().weight()};
  for (const HeadSchema& head : HeadsOf(job_)) {
    left_out.push_back(head.label);
  }
  // A job may read its weight as a feature too.
  std::erase_if(left_out, [&](const std::string& name) {
    return name.empty() || std::ranges::count(recipe.columns, name, &ColumnUse::name) > 0;
  });
  options.unlabeled_header = options.header;
  for (const std::string& name : left_out) {
    std::erase_if(options.unlabeled_header,
                  [&](const std::string& other) { return IsSameName(name, other); });
  }
  options.unread_labels = std::move(left_out);
}

}  // namespace tessera
