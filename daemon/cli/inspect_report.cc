#include "daemon/cli/inspect_report.h"

#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "pipeline/model/model_tree.h"
#include "proto/checkpoint.pb.h"
#include "proto/export.pb.h"
#include "proto/inspection.pb.h"
#include "proto/message_json.h"
#include "proto/message_text.h"
#include "serializer/checkpoint_reader.h"
#include "serializer/export_reader.h"
#include "serializer/job_folder.h"
#include "serializer/manifest.h"
#include "serializer/module_walk.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Folder = v1::InspectedFolder;

constexpr std::string_view kIntegersName = "int64";

// Paths and errors need not be UTF-8.
std::string Text(const std::string& bytes) {
  return ToMessageText(bytes, /*max_bytes=*/1 << 16);
}

v1::InspectedModule::Action ActionOf(WalkStep::Action action) {
  switch (action) {
    case WalkStep::Action::kDescend:
      return v1::InspectedModule::DESCEND;
    case WalkStep::Action::kLeaf:
      return v1::InspectedModule::LEAF;
    case WalkStep::Action::kHidden:
      return v1::InspectedModule::HIDDEN;
    case WalkStep::Action::kShared:
      return v1::InspectedModule::SHARED;
  }
  return v1::InspectedModule::ACTION_UNSPECIFIED;
}

void AddModules(const ModelTree& model, v1::Inspection& report) {
  const std::vector<WalkStep> steps = WalkModules(model, ModelRegistry());
  for (const WalkStep& step : steps) {
    v1::InspectedModule& module = *report.add_modules();
    module.set_name(step.name);
    module.set_path(step.path);
    module.set_depth(step.depth);
    module.set_type(step.module->type());
    module.set_config(step.config.ToString());
    module.set_action(ActionOf(step.action));
    if (step.first_place) module.set_first_place(steps[*step.first_place].path);
    if (step.rebuild_turn) module.set_rebuild_turn(static_cast<int32_t>(*step.rebuild_turn));
  }
}

void AddTensor(const std::string& name, const std::vector<int64_t>& shape, std::string_view dtype,
               int64_t bytes, v1::Inspection& report) {
  v1::InspectedTensor& tensor = *report.add_tensors();
  tensor.set_name(name);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_dtype(std::string(dtype));
  tensor.set_bytes(bytes);
}

void AddKeyedTable(const std::string& name, int64_t capacity, int64_t ids, v1::Inspection& report) {
  v1::InspectedKeyedTable& table = *report.add_keyed_tables();
  table.set_name(name);
  table.set_capacity(capacity);
  table.set_ids(ids);
}

void AddTensors(const CheckpointReader& checkpoint, v1::Inspection& report) {
  for (const StateTensor& tensor : checkpoint.tensors()) {
    if (tensor.holds_integers) {
      AddTensor(tensor.name, tensor.shape, kIntegersName, tensor.rows * tensor.value_bytes(),
                report);
      continue;
    }
    AddTensor(tensor.name, tensor.shape, RowFormatName(RowFormatOf(tensor.dtype)),
              StoredBytes({tensor.name, tensor.shape, tensor.dtype}), report);
    if (const StateTensor* tokens = checkpoint.Find(TokensKey(tensor.name))) {
      AddKeyedTable(TableNameIn(tensor.name), tensor.rows, tokens->rows, report);
    }
  }
}

void AddTensors(const ExportReader& exported, v1::Inspection& report) {
  for (const auto& [name, stored] : exported.tensors()) {
    AddTensor(name, stored.shape, RowFormatName(stored.format), stored.rows * stored.row_bytes(),
              report);
    if (!stored.keys) continue;
    const int64_t ids = stored.keys->count;
    AddTensor(TokensKey(name), {ids}, kIntegersName, ids * int64_t{sizeof(int64_t)}, report);
    AddKeyedTable(stored.table, stored.rows, ids, report);
  }
}

void Summarize(const v1::CheckpointManifest& manifest, Folder& folder) {
  folder.set_format_version(manifest.format_version());
  folder.set_written_by(manifest.written_by());
  folder.set_job_id(manifest.training().job_id());
  folder.set_step(manifest.step());
  folder.set_files(manifest.parts_size());
  folder.set_bytes(PartBytesOf(manifest));
  folder.set_replicas(manifest.replicas());
  if (manifest.has_base()) folder.set_base_step(manifest.base().step());
}

void Summarize(const v1::ExportManifest& manifest, Folder& folder) {
  folder.set_format_version(manifest.format_version());
  folder.set_written_by(manifest.written_by());
  folder.set_job_id(manifest.job_id());
  folder.set_step(manifest.step());
  folder.set_files(manifest.files_size());
  for (const v1::ExportedFile& file : manifest.files()) {
    folder.set_bytes(folder.bytes() + file.bytes());
  }
}

// Adds a folder's entry, with whatever `read` throws as its error.
Folder& AddFolder(Folder::Kind kind, const fs::path& path, v1::Inspection& report,
                  const std::function<void(Folder&)>& read) {
  Folder& folder = *report.add_folders();
  folder.set_kind(kind);
  folder.set_path(Text(path));
  try {
    read(folder);
  } catch (const ModuleError& error) {
    folder.set_error(Text(path.string() + ": " + error.what()));
  } catch (const std::runtime_error& error) {
    folder.set_error(Text(error.what()));
  }
  return folder;
}

const Folder& AddCheckpoint(const fs::path& path, v1::Inspection& report) {
  return AddFolder(Folder::CHECKPOINT, path, report, [&](Folder& folder) {
    Summarize(ReadManifest(path), folder);
    const CheckpointReader checkpoint(path);
    if (report.verified()) checkpoint.Verify();
    if (!report.path().empty()) return;
    AddModules(*RebuildModel(checkpoint.manifest().training().model()), report);
    AddTensors(checkpoint, report);
    report.set_path(folder.path());
  });
}

void AddChain(fs::path path, v1::Inspection& report) {
  const fs::path parent = fs::canonical(path).parent_path();
  for (int length = 0; length < kMaxChainLength; ++length) {
    const Folder& folder = AddCheckpoint(path, report);
    if (!folder.has_base_step()) return;
    path = parent / CheckpointName(folder.base_step());
  }
}

void AddExport(const fs::path& path, v1::Inspection& report) {
  AddFolder(Folder::EXPORT, path, report, [&](Folder& folder) {
    const ExportReader exported(path);
    Summarize(exported.manifest(), folder);
    if (report.verified()) exported.Verify();
    const std::shared_ptr<const ModelTree> model = RebuildModel(exported.manifest().model());
    if (!report.path().empty()) return;
    AddModules(*model, report);
    AddTensors(exported, report);
    report.set_path(folder.path());
  });
}

}  // namespace

v1::Inspection Inspect(const fs::path& given, bool verify) {
  v1::Inspection report;
  report.set_verified(verify);
  const fs::path path =
      given.filename() == kManifestName ? fs::absolute(given).parent_path() : given;
  const std::vector<fs::path> checkpoints =
      fs::is_directory(path) ? CheckpointsAt(path) : std::vector<fs::path>();
  if (checkpoints.size() == 1 && fs::equivalent(checkpoints.front(), path)) {
    AddChain(path, report);
    return report;
  }
  for (const fs::path& checkpoint : checkpoints) {
    AddCheckpoint(checkpoint, report);
  }
  const fs::path exported = ExportAt(path);
  if (fs::exists(exported / kExportManifestName) || fs::exists(exported / kExportWeightsName)) {
    AddExport(exported, report);
  }
  if (!report.folders().empty()) return report;
  throw std::runtime_error(given.string() +
                           ": there is no checkpoint and no export here. Name one, or a job's "
                           "folder.");
}

std::string ExportSummaryJson(const fs::path& folder) {
  Folder summary;
  summary.set_kind(Folder::EXPORT);
  summary.set_path(Text(folder));
  Summarize(ExportReader(folder).manifest(), summary);
  return ToJson(summary);
}

}  // namespace tessera
