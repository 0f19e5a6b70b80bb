#pragma once

// Turns a job's typed preprocessing graph into what the decoder and Postproc carry out.

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/data/program.h"
#include "pipeline/data/recipe.h"
#include "proto/postproc_graph.h"

namespace tessera {

class JobCompiler {
 public:
  enum class Purpose { kTraining, kScoring };

  // `job` must be normalized, and outlive this. Reads the vocabularies. Throws std::runtime_error
  // if one is malformed or does not fit its table.
  JobCompiler(const v1::JobSpec& job, Purpose purpose);

  Recipe MakeRecipe() const;
  PostprocProgram MakeProgram() const;

 private:
  using Feature = PostprocGraph::Feature;

  const v1::EmbeddingSpec& EmbeddingOf(const Feature& feature) const {
    return job_.features(feature.entry).embedding();
  }
  // The index in Recipe::columns of the column that `value` comes from item by item.
  size_t ColumnBehind(int value) const { return columns_[graph_.ChainTo(value).front()]; }
  // What makes `value` of its one input, once that is of the type that the module works on.
  ItemOperation OperationOf(int value) const;

  // Has the columns that are no part of the graph, which come first in Recipe::columns.
  Recipe SampleRecipe() const;
  void AddColumns(Recipe& recipe) const;
  void AddTextOptions(Recipe& recipe) const;
  void LimitToTables(Recipe& recipe) const;
  // Passes the cells that give `value` a number from `least` to the largest float.
  NumberCheck CheckOf(int value, double least) const;
  BagCheck CheckOf(const Feature& feature) const;

  const v1::JobSpec& job_;
  Purpose purpose_;
  PostprocGraph graph_;
  std::map<std::string, std::shared_ptr<const Vocabulary>> vocabularies_;  // By path.
  std::vector<size_t> columns_;  // For each value that is a column, its index in Recipe::columns.
  size_t column_count_ = 0;
  // In JobSchema's order.
  std::vector<const Feature*> dense_;
  std::vector<const Feature*> sparse_;
};

}  // namespace tessera
