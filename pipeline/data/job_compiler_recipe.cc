// How the columns of a graph are read, and which of their cells make a row bad.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "pipeline/data/job_compiler.h"

namespace tessera {
namespace {

using Type = PostprocGraph::Type;

constexpr double kLargestFloat = std::numeric_limits<float>::max();

// The least finite double for which `holds` does, if it holds for all above that too. Infinity if
// there is none.
template <typename Predicate>
double LeastWhere(Predicate holds) {
  // The bits of positive doubles are in the doubles' order.
  const auto number_at = [](__int128_t rank) {
    const auto size = std::bit_cast<double>(static_cast<int64_t>(rank < 0 ? -rank : rank));
    return rank < 0 ? -size : size;
  };
  __int128_t high = std::bit_cast<int64_t>(std::numeric_limits<double>::infinity());
  __int128_t low = 1 - high;
  while (low < high) {
    const __int128_t middle = low + (high - low) / 2;
    if (holds(number_at(middle))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return number_at(low);
}

CellKind KindOf(Type type) {
  if (type == Type::kNumbers) {
    return CellKind::kNumber;
  }
  return type == Type::kRowNumbers ? CellKind::kRowNumber : CellKind::kToken;
}

}  // namespace

void JobCompiler::AddColumns(Recipe& recipe) const {
  const size_t first = recipe.columns.size();
  for (const PostprocGraph::Value& value : graph_.values) {
    if (value.module) {
      continue;
    }
    ColumnUse use = {.name = value.name,
                     .may_be_list = true,
                     .separator = value.separator,
                     .kind = KindOf(value.type),
                     .needs_doubles = value.reader.has_value()};
    if (value.reader) {
      use.needed_by =
          fmt::format("{} -> column \"{}\"", graph_.modules[*value.reader].path, value.name);
    }
    recipe.columns.push_back(std::move(use));
  }
  for (const Feature* feature : dense_) {
    recipe.columns[ColumnBehind(feature->value)].may_be_list = false;
  }
  for (const Feature* feature : sparse_) {
    if (feature->weights) {
      recipe.columns[ColumnBehind(feature->value)].keeps_gaps = true;
    }
  }
  for (size_t column = first; column < recipe.columns.size(); ++column) {
    std::vector<size_t>& group = recipe.columns[column].may_be_list ? recipe.lists : recipe.scalars;
    recipe.columns[column].place = group.size();
    group.push_back(column);
  }
}

void JobCompiler::LimitToTables(Recipe& recipe) const {
  // For each value, the rows of the tables that it reaches, or 0 if they differ, if one is keyed or
  // if a module looks at the ids on the way.
  std::vector<std::optional<int64_t>> rows(graph_.values.size());
  const auto reach = [&](int value, int64_t table_rows) {
    rows[value] = rows[value].value_or(table_rows) == table_rows ? table_rows : 0;
  };
  for (const Feature* feature : sparse_) {
    const v1::EmbeddingSpec& embedding = EmbeddingOf(*feature);
    reach(feature->value, embedding.has_keyed() ? 0 : embedding.rows());
  }
  for (int index = static_cast<int>(graph_.values.size()) - 1; index >= 0; --index) {
    const PostprocGraph::Value& value = graph_.values[index];
    if (!value.module) {
      recipe.columns[columns_[index]].table_rows = rows[index].value_or(0);
      continue;
    }
    const v1::Transform& transform = graph_.TransformOf(index);
    for (const int input : value.inputs) {
      const bool hands_on = transform.has_truncate() || transform.has_fill_missing() ||
                            (transform.has_hash() && graph_.values[input].type == Type::kText);
      reach(input, hands_on ? rows[index].value_or(0) : 0);
    }
  }
}

NumberCheck JobCompiler::CheckOf(int value, double least) const {
  const std::vector<int> chain = graph_.ChainTo(value);
  std::vector<ItemOperation> operations;
  for (const int link : std::span(chain).subspan(1)) {
    operations.push_back(OperationOf(link));
  }
  Items items;
  const auto result_of = [&](double number) {
    items.numbers.assign(1, number);
    for (const ItemOperation& operation : operations) {
      Apply(operation, items);
    }
    return items.numbers.front();
  };
  const double of_missing = result_of(std::numeric_limits<double>::quiet_NaN());
  return {.column = columns_[chain.front()],
          .least = LeastWhere([&](double number) { return result_of(number) >= least; }),
          .most = -LeastWhere([&](double number) { return result_of(-number) <= kLargestFloat; }),
          .takes_missing = of_missing >= least && of_missing <= kLargestFloat};
}

BagCheck JobCompiler::CheckOf(const Feature& feature) const {
  const v1::EmbeddingSpec& embedding = EmbeddingOf(feature);
  const std::vector<int> chain = graph_.ChainTo(feature.value);
  BagCheck check = {.column = columns_[chain.front()],
                    .drops = embedding.out_of_range() == v1::EmbeddingSpec::DROP,
                    .table_rows = embedding.rows(),
                    .weights_are_ages = feature.weights_are_ages};
  if (feature.weights) {
    check.weights = CheckOf(*feature.weights, feature.weights_are_ages ? 0 : -kLargestFloat);
  }
  // What the lowest and the highest id would come to.
  Items ends = {.ids = {check.least, check.most}};
  for (const int link : chain) {
    if (graph_.values[link].type != Type::kRowNumbers) {
      return check;
    }
    if (link == chain.front()) {
      continue;
    }
    if (graph_.TransformOf(link).has_vocabulary()) {
      return check;
    }
    if (graph_.TransformOf(link).has_clamp()) {
      Apply(OperationOf(link), ends);
    }
  }
  if (!embedding.has_keyed() && embedding.out_of_range() != v1::EmbeddingSpec::WRAP) {
    check.least = ends.ids.front() < 0 ? 0 : check.least;
    check.most = ends.ids.back() >= embedding.rows() ? embedding.rows() - 1 : check.most;
  }
  return check;
}

Recipe JobCompiler::MakeRecipe() const {
  Recipe recipe = SampleRecipe();
  AddColumns(recipe);
  AddTextOptions(recipe);
  LimitToTables(recipe);

  for (const Feature* feature : dense_) {
    NumberCheck check = CheckOf(feature->value, -kLargestFloat);
    // Without a module that gives it a value, a missing number is 0.
    check.takes_missing = check.takes_missing || !graph_.values[feature->value].module;
    recipe.number_checks.push_back(check);
  }
  for (int index = 0; index < std::ssize(graph_.values); ++index) {
    if (graph_.values[index].module && graph_.TransformOf(index).has_bucketize()) {
      recipe.number_checks.push_back({.column = ColumnBehind(index)});
    }
  }
  std::set<size_t> checked;
  for (const Feature* feature : sparse_) {
    const PostprocGraph::Value& start = graph_.values[graph_.ChainTo(feature->value).front()];
    if (feature->weights || (!start.module && start.type != Type::kNumbers)) {
      checked.insert(recipe.bag_checks.emplace_back(CheckOf(*feature)).column);
    }
  }
  for (const size_t column : recipe.lists) {
    if (recipe.columns[column].kind != CellKind::kNumber && !checked.contains(column)) {
      recipe.bag_checks.push_back({.column = column});
    }
  }
  return recipe;
}

}  // namespace tessera
