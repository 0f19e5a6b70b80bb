#include "pipeline/train/checkpoint/warm_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "pipeline/train/checkpoint/carry_over.h"
#include "pipeline/train/checkpoint/key_state.h"
#include "pipeline/train/checkpoint/loading.h"
#include "pipeline/train/checkpoint/table_matcher.h"
#include "pipeline/train/read_roots.h"
#include "proto/checkpoint.pb.h"
#include "proto/message_text.h"
#include "proto/optimizer_changes.h"

namespace tessera {
namespace {

constexpr size_t kMaxPathBytes = 4096;

std::map<std::string, LabelledParameter> ParametersByName(const ModelTree& model) {
  std::map<std::string, LabelledParameter> parameters;
  for (const LabelledParameter& parameter : model.LabelledParameters()) {
    parameters[parameter.name] = parameter;
  }
  return parameters;
}

class WarmLoader {
 public:
  WarmLoader(const TrainerParts& parts, const CheckpointReader& reader)
      : parts_(parts),
        reader_(reader),
        job_(parts.assignment.spec()),
        saved_(reader.manifest().training()),
        keeps_state_(job_.init().optimizer() != v1::InitSpec::RESET),
        saved_parameters_(ParametersByName(*RebuildModel(saved_.model()))),
        parameters_(ParametersByName(*ModelTreeOf(job_))),
        table_matcher_(saved_, job_, reader.path()) {}

  v1::WarmStart Load(const Headway& headway) {
    if (keeps_state_) RequireSameOptimizers();
    Stream& stream = parts_.stages.compute_stream();
    parts_.shard.Initialize(parts_.device, parts_.config.seed, stream);
    parts_.shard.DrawTables(parts_.device, stream);
    if (keeps_state_) parts_.shard.counters = {saved_.sparse_steps(), saved_.dense_steps()};

    for (const ShardedTensor& tensor : parts_.shard.StateDict()) {
      if (tensor.table.empty()) {
        AddParameter(tensor);
      } else {
        AddTable(tensor, headway);
      }
      headway();
    }
    loader_.Load(reader_, parts_.device, stream, headway);

    report_.set_checkpoint(ToMessageText(reader_.path().string(), kMaxPathBytes));
    report_.set_step(reader_.manifest().step());
    report_.set_kept_optimizer_state(keeps_state_);
    ReportUnused();
    return report_;
  }

 private:
  void RequireSameOptimizers() const {
    const std::vector<OptimizerChange> changes = OptimizerChangesBetween(saved_.spec(), job_);
    if (changes.empty()) return;
    throw std::runtime_error(fmt::format(
        "init.checkpoint: {} is {}, but {} has the state of {}. Use the same optimizer, "
        "or set init.optimizer to reset.",
        changes[0].subject, changes[0].now, reader_.path().string(), changes[0].saved));
  }

  void AddTable(const ShardedTensor& table, const Headway& headway) {
    const StateTensor* saved = reader_.Find(table.info.name);
    if (saved == nullptr) {
      (*report_.mutable_fresh())[table.table] = "the checkpoint has no such table";
      return;
    }
    const StateTensor* tokens = reader_.FindIntegers(TokensKey(saved->name), saved->rows);
    const TableMatch match = table_matcher_.Match(table, *saved, tokens);
    if (table.keys != nullptr && !match.moves.empty()) {
      RestoreKeys(table, reader_, /*step=*/0, headway);
    }
    for (const RowMove& rows : match.moves) {
      AddRows(table, rows);
    }
    if (match.remark.empty()) return report_.add_loaded(table.table);
    auto& section =
        match.moves.empty() ? *report_.mutable_fresh() : *report_.mutable_partly_loaded();
    section[table.table] = match.remark;
  }

  void AddRows(const ShardedTensor& tensor, const RowMove& rows) {
    const std::vector<StateArray> arrays = Arrays(tensor);
    for (const ShardedTensor::Part& part : tensor.parts) {
      if (part.data != nullptr) loader_.Add(part, arrays, rows, std::nullopt);
    }
  }

  void AddParameter(const ShardedTensor& parameter) {
    const std::string& name = parameter.info.name;
    const StateTensor* saved = reader_.Find(name);
    const auto labelled = saved_parameters_.find(name);
    if (saved == nullptr || labelled == saved_parameters_.end() ||
        labelled->second.shape != saved->shape) {
      (*report_.mutable_fresh())[name] = "the checkpoint has no such parameter";
      return;
    }
    const std::optional<CarryOver> carry =
        CarryOver::Between(labelled->second, parameters_.at(name));
    if (!carry) {
      (*report_.mutable_fresh())[name] = saved->shape == parameter.info.shape
                                             ? "all of its inputs are new"
                                             : DescribeResizing(*saved, parameter.info);
    } else if (carry->is_identity()) {
      AddRows(parameter, {parameter.info.rows});
      report_.add_loaded(name);
    } else {
      Carry(*carry, saved->rows, parameter);
      (*report_.mutable_partly_loaded())[name] =
          fmt::format("{} of {} values followed their features, and any others start at zero",
                      carry->carried(), parameter.info.rows);
    }
  }

  void Carry(const CarryOver& carry, int64_t saved_size, const ShardedTensor& parameter) {
    for (const ShardedTensor::Part& part : parameter.parts) {
      if (part.data == nullptr) continue;
      std::vector<float> saved(saved_size);
      std::vector<float> values(part.tile.rows());
      for (const StateArray& array : Arrays(parameter)) {
        reader_.Read(array.tensor.name, {0, saved_size, 0, 1}, std::nullopt, Dtype::kFp32,
                     std::as_writable_bytes(std::span(saved)));
        carry.Apply(saved, part.tile.row_begin, values);
        RunAndWait(parts_.device, parts_.stages.compute_stream(), [&](StreamHandle handle) {
          parts_.device.Copy(values.data(), part.*array.data, std::span(values).size_bytes(),
                             handle);
        });
      }
    }
  }

  std::vector<StateArray> Arrays(const ShardedTensor& tensor) const {
    return ArraysOf(tensor, parts_.config, {.optimizer_state = keeps_state_});
  }

  void ReportUnused() {
    const std::vector<TiledTable>& tables = parts_.config.tiling.tables;
    for (const v1::TablePlan& table : saved_.plan().tables()) {
      if (std::ranges::count(tables, table.name(), &TiledTable::name) == 0)
        report_.add_unused(table.name());
    }
    for (const auto& [name, parameter] : saved_parameters_) {
      if (!parameters_.contains(name)) report_.add_unused(name);
    }
  }

  const TrainerParts& parts_;
  const CheckpointReader& reader_;
  const v1::JobSpec& job_;
  const v1::TrainingRecord& saved_;
  bool keeps_state_;
  std::map<std::string, LabelledParameter> saved_parameters_;
  std::map<std::string, LabelledParameter> parameters_;
  TableMatcher table_matcher_;
  TensorLoader loader_;
  v1::WarmStart report_;
};

}  // namespace

v1::Origin StartWarm(const TrainerParts& parts) {
  const v1::Assignment& assignment = parts.assignment;
  const std::string& source = assignment.spec().init().checkpoint();
  const AllowedRoots roots = RootsOf(assignment);
  const auto list = [&] {
    roots.CheckPath(source);
    std::vector<std::filesystem::path> paths = CheckpointsAt(source);
    for (const std::filesystem::path& path : paths) {
      roots.CheckPath(path);
    }
    return paths;
  };

  v1::Origin origin;
  const Loaded loaded =
      LoadNewestWhole(parts, list, [&](const CheckpointReader& reader, const Headway& headway) {
        *origin.mutable_warm_start() = WarmLoader(parts, reader).Load(headway);
      });
  if (!loaded.reader) {
    throw std::runtime_error(fmt::format(
        "init.checkpoint: {} has no whole checkpoint.{} Name a job's folder, or one of its "
        "checkpoints/step-N; an export goes in init.weights.",
        source, DescribeDamage(loaded.passed_over)));
  }
  ReportDamage(loaded.passed_over, origin);
  return origin;
}

}  // namespace tessera
