#include "pipeline/train/checkpoint/warm_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "pipeline/train/checkpoint/carry_over.h"
#include "pipeline/train/checkpoint/loading.h"
#include "proto/checkpoint.pb.h"
#include "proto/job_schema.h"
#include "proto/message_text.h"
#include "proto/resumption.h"
#include "serializer/allowed_roots.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

constexpr size_t kMaxPathBytes = 4096;

// Whether the row of an id depends on how many rows the table has.
bool IsHashed(const v1::JobSpec& job, const std::string& table) {
  const auto hashes = [](const v1::Transform& step) { return step.has_hash() || step.has_cross(); };
  for (const SparseFeatureSchema& feature : SchemaOf(job).sparse) {
    if (feature.spec.embedding().table() != table) continue;
    if (std::ranges::any_of(feature.spec.transforms(), hashes)) return true;
    for (const v1::PostprocSpec& module : job.postproc()) {
      if (hashes(module.transform()) && std::ranges::count(feature.modules, module.name()) > 0)
        return true;
    }
  }
  return false;
}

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
        parameters_(ParametersByName(*ModelTreeOf(job_))) {}

  v1::WarmStart Load(const Headway& headway) {
    if (keeps_state_) {
      RequireSameOptimizer("sparse", saved_.spec().optimizer().sparse(), job_.optimizer().sparse());
      RequireSameOptimizer("dense", saved_.spec().optimizer().dense(), job_.optimizer().dense());
    }
    Stream& stream = parts_.stages.compute_stream();
    parts_.shard.Initialize(parts_.device, parts_.config.seed, stream);
    parts_.shard.DrawTables(parts_.device, stream);
    if (keeps_state_) parts_.shard.counters = {saved_.sparse_steps(), saved_.dense_steps()};

    for (const ShardedTensor& tensor : parts_.shard.StateDict()) {
      if (tensor.table.empty()) {
        AddParameter(tensor);
      } else {
        AddTable(tensor);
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
  void RequireSameOptimizer(const char* which, const v1::OptimizerSpec& saved,
                            const v1::OptimizerSpec& now) const {
    if (saved.kind_case() == now.kind_case()) return;
    throw std::runtime_error(fmt::format(
        "init.checkpoint: optimizer.{} is {}, but {} has the state of {}. Use the same optimizer, "
        "or set init.optimizer to reset.",
        which, OptimizerName(now), reader_.path().string(), OptimizerName(saved)));
  }

  void AddTable(const ShardedTensor& table) {
    const StateTensor* saved = reader_.Find(table.info.name);
    if (saved == nullptr) {
      (*report_.mutable_fresh())[table.table] = "the checkpoint has no such table";
    } else if (saved->shape == table.info.shape) {
      AddRows(table, saved->rows);
      report_.add_loaded(table.table);
    } else if (job_.init().resized_tables() == v1::InitSpec::START_FRESH) {
      (*report_.mutable_fresh())[table.table] = Resizing(*saved, table);
    } else {
      RequireRowsKept(*saved, table);
      const int64_t rows = std::min(saved->rows, table.info.rows);
      AddRows(table, rows);
      (*report_.mutable_partly_loaded())[table.table] =
          fmt::format("the first {} rows: {}", rows, Resizing(*saved, table));
    }
  }

  void RequireRowsKept(const StateTensor& saved, const ShardedTensor& table) const {
    const char* remedy = "keep_rows to load the rows that both have, or to start_fresh";
    if (saved.columns != table.info.columns) {
      remedy = "start_fresh; vectors of another dimension cannot be kept";
    } else if (IsHashed(job_, table.table)) {
      remedy = "start_fresh; its ids are hashed, so another size moves them all";
    } else if (job_.init().resized_tables() == v1::InitSpec::KEEP_ROWS) {
      return;
    }
    throw std::runtime_error(fmt::format(
        "init.checkpoint: table \"{}\" has {} rows of {} in {}, and {} rows of {} in the job. Give "
        "it the old size, or set init.resized_tables to {}.",
        table.table, saved.rows, saved.columns, reader_.path().string(), table.info.rows,
        table.info.columns, remedy));
  }

  static std::string Resizing(const StateTensor& saved, const ShardedTensor& tensor) {
    return fmt::format("its shape was {} and is {}", FormatShape(saved.shape),
                       FormatShape(tensor.info.shape));
  }

  void AddRows(const ShardedTensor& tensor, int64_t row_end) {
    const std::vector<StateArray> arrays = Arrays(tensor);
    for (const ShardedTensor::Part& part : tensor.parts) {
      const int64_t rows = std::min(part.tile.row_end, row_end) - part.tile.row_begin;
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
                                             : Resizing(*saved, parameter);
    } else if (carry->is_identity()) {
      AddRows(parameter, parameter.info.rows);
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
  TensorLoader loader_;
  v1::WarmStart report_;
};

}  // namespace

v1::Origin StartWarm(const TrainerParts& parts) {
  const v1::Assignment& assignment = parts.assignment;
  const std::string& source = assignment.spec().init().checkpoint();
  const AllowedRoots roots({assignment.read_roots().begin(), assignment.read_roots().end()});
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
