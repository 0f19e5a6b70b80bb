// The input is the manifest of a checkpoint whose parts and base are sound. It is tried as it is,
// and again with a checksum that holds. Whatever opens is read.

#include <algorithm>

#include "serializer/manifest.h"
#include "serializer/manifest_seal.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

struct Specimen {
  Specimen() {
    FolderLease lease("/job", "job", 1, files);
    SampleCheckpoint full = StepSample(1);
    full.block_bytes = 64;
    const SavedSample base = SaveSample(full, lease, files);
    // An id that is the same in every process keeps a corpus useful.
    const std::filesystem::path base_manifest = base.path / kManifestName;
    SetContents(base_manifest, EditManifest(ContentsOf(base_manifest, files), base.id, "base"),
                files);

    SampleCheckpoint sample = StepSample(5, SavedSample{base.path, base.step, "base"});
    sample.block_bytes = 64;
    sample.replicas = 2;
    sample.tensors.push_back({"sum", {8}, Dtype::kFp16, 8, 4, true});
    sample.tensors.push_back({"marks", {8, 0}, Dtype::kFp32, 8, 0});
    sample.parts[0].push_back({{{2}, {0, 8, 0, 1}}, {}, {std::vector(8, 1.0F)}});
    sample.parts[1].push_back({{{2}, {0, 8, 1, 4}}, {}, {std::vector(8, 2.0F)}});
    sample.parts[1].push_back({{{0, 2}, {2, 6, 1, 3}, 1, 1}, {3}, {{3, 4}, {5}}});
    sample.parts[1].push_back({{{3}, {0, 8, 0, 0}, 0, 2}, {1, 6}, {}});
    const SavedSample saved = SaveSample(sample, lease, files);
    checkpoint = saved.path;
    manifest = EditManifest(ContentsOf(checkpoint / kManifestName, files), saved.id, "top");
    // A seed that did not open would leave the reader untried.
    SetContents(checkpoint / kManifestName, manifest, files);
    CheckpointReader(checkpoint, files).Verify();
  }

  SimulatedFileSystem files;
  std::filesystem::path checkpoint;
  std::string manifest;
};

Specimen& TheSpecimen() {
  static Specimen specimen;
  return specimen;
}

void ReadCorner(const CheckpointReader& reader, const StateTensor& tensor) {
  constexpr int64_t kSide = 7;
  const Rectangle area = {std::max<int64_t>(tensor.rows - kSide, 0), tensor.rows, 0,
                          std::min(tensor.columns, kSide)};
  const std::vector<int64_t> rows = reader.RowsOf(tensor.name, area, 0);
  FuzzRequire(std::ranges::is_sorted(rows) &&
                  (rows.empty() || (rows.front() >= 0 && rows.back() < area.rows())),
              "listed rows rise within the area");
  if (tensor.holds_integers) {
    std::vector<int64_t> values(area.rows());
    return reader.ReadIntegers(tensor.name, area.row_begin, values);
  }
  ReadFloats(reader, tensor.name, area, 0);
  ReadFloats(reader, tensor.name, area);
}

template <typename Action>
void AllowDamage(const Action& action) {
  try {
    action();
  } catch (const DamagedCheckpoint& damage) {
    FuzzRequire(std::string_view(damage.what()).find(damage.checkpoint().native()) !=
                    std::string_view::npos,
                "damage names its checkpoint");
  } catch (const NewerCheckpointFormat&) {
    return;
  }
}

void Open(std::string_view manifest) {
  Specimen& specimen = TheSpecimen();
  SetContents(specimen.checkpoint / kManifestName, manifest, specimen.files);
  AllowDamage([&] {
    const CheckpointReader reader(specimen.checkpoint, specimen.files);
    for (const StateTensor& tensor : reader.tensors()) {
      AllowDamage([&] { ReadCorner(reader, tensor); });
    }
    reader.Verify();
  });
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  return {TheSpecimen().manifest,
          SealManifest(R"({"format_version":1,"id":"a","replicas":1,"training":{"job_id":"j",)"
                       R"("spec":{"name":"n"},"train_files":[{"path":"p","checksum":"1"}]}})")};
}

void FuzzOne(std::string_view input) {
  Open(input);
  Open(SealManifest(std::string(input.substr(0, input.rfind(",\"checksum\":"))) + "}"));
}

}  // namespace tessera
