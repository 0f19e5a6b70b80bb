#pragma once

// A job's preprocessing as one graph: the modules of `postproc`, and the chains that the features'
// `transforms` stand for. Trained transforms are the trainer's, and no part of it.

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "proto/job_spec.pb.h"

namespace tessera {

// A graph that cannot run. what() gives the cause and the remedy.
class PostprocError : public std::runtime_error {
 public:
  PostprocError(std::string field, const std::string& cause_and_remedy)
      : std::runtime_error(cause_and_remedy), field_(std::move(field)) {}

  // A path such as `postproc[1].inputs`.
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

struct PostprocGraph {
  enum class Type {
    kNumbers,
    kText,        // Ids that are yet to be hashed or looked up, or that a keyed table takes.
    kRowNumbers,  // Subject to a table's `out_of_range`.
    kHashes,      // A table takes them modulo its rows.
  };

  struct Module {
    std::string name;
    std::string field;  // Where the job has its transform.
    std::string path;   // The way to it, as in `feature "f" -> module "a" -> module "b"`.
    v1::Transform transform;
  };

  // A module's output, or one reading of a column of the data. Each reader has its own reading.
  struct Value {
    std::string name;
    std::string field;           // Where the job names it.
    std::optional<int> module;   // That makes it. A column has none.
    std::vector<int> inputs;     // The values it is made of: one, but several for a cross.
    std::string separator;       // Of a column.
    std::optional<int> reader;   // The module that reads a column, unless a feature does.
    Type type = Type::kNumbers;  // Set by AssignTypes.
  };

  struct Feature {
    std::string name;
    int entry = 0;  // Index into JobSpec::features.
    int value = 0;
    std::optional<int> weights;  // Its `weights`, or the ages of its `time_decay`.
    bool weights_are_ages = false;
  };

  std::vector<Module> modules;    // In running order.
  std::vector<Value> values;      // Each after its inputs, and a module's outputs in one run.
  std::vector<Feature> features;  // One for each column of each entry, in the job's order.

  const v1::Transform& TransformOf(int value) const {
    return modules[*values[value].module].transform;
  }

  // The values that lead to `value` item by item, from a column or a cross up to itself.
  std::vector<int> ChainTo(int value) const;
  // The indices of all modules that a feature depends on, in running order.
  std::vector<int> ModulesOf(const Feature& feature) const;
};

// As the job file spells it, such as `fill_missing`.
std::string KindName(const v1::Transform& transform);
bool IsTrained(const v1::Transform& transform);

// Ranges must be expanded. Throws PostprocError for a cycle, and for names or outputs that clash.
PostprocGraph ResolvePostproc(const v1::JobSpec& job);

// Decides how each column is read, from what reads it. A keyed table takes ids of any type, and row
// numbers by their decimal text. Throws PostprocError if a module or a feature is given what it
// cannot take, or if nothing reads an output.
void AssignTypes(const v1::JobSpec& job, PostprocGraph& graph);

// The value of a `fill_missing` for numbers or row numbers, if it is one.
std::optional<double> FillNumber(const v1::Transform::FillMissing& fill);

// Throws PostprocError if a module can make an id that the feature's table would refuse. The graph
// has types. `vocabulary_size` gives a file's number of entries, or 0 if it is not known yet.
void CheckIdsFitTables(const v1::JobSpec& job, const PostprocGraph& graph,
                       const std::function<int64_t(const std::string&)>& vocabulary_size);

}  // namespace tessera
